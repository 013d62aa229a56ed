# For `ray job submit --runtime-env`. Ray refuses uploads over 100 MiB, and a job needs only params.yaml and maps.
working_dir: .
excludes: [/.git, /.dvc, /.venv, /.codrive, /build, /data, /outputs, /reports]
