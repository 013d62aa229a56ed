"""Prefect flows and ablations. They run DVC stages, and hold no stage logic."""
