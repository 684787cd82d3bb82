"""The linear and the online models."""
