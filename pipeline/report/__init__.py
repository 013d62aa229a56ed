"""Pages that show a run, or a set of ingested clips."""
