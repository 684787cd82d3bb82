"""Data files as people save them. This layer knows nothing of models."""
