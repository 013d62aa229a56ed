"""The fingerprint stage: tells DVC when code or raw data has changed."""
