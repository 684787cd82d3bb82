"""The one dual behind the kernel machines, and its solver."""
