"""The clip format, which is how stages hand videos to each other."""
