"""The export stage: the final model as one folder."""
