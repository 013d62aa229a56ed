"""The evaluate stage: scores for the generated videos and their baselines."""
