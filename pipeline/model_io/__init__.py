"""Models on disk, and clips as a model reads them."""
