"""Explicit features that stand in for a kernel."""
