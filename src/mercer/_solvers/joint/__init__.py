"""The joint multiclass duals, and their solver."""
