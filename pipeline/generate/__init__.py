"""The generate stage: videos for the held-out cases."""
