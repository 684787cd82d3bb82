"""Kernel formulas: traced once into a short program, which compiled code then runs on tiles."""
