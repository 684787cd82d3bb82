"""Kernel values a tile at a time."""
