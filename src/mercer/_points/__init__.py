"""Validated rows and their dot products and distances: the only layer that knows about storage."""
