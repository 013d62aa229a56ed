"""The caption stage: a description for each clip that has none."""
