"""One thin file for each command of dvc.yaml. The work is done by the libraries below."""
