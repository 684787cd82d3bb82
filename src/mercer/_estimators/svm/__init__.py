"""The kernel machines."""
