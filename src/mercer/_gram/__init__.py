"""Kernel matrices that are never whole unless they fit. This layer owns tiles, caches and threads."""
