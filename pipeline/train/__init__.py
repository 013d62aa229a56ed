"""The five training stages."""
