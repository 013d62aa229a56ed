"""The report stage: one page that shows the run."""
