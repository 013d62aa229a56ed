"""The ingest stage: users' recordings to clips."""
