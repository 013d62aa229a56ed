"""Typed, frozen views of params.yaml."""
