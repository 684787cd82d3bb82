"""What readers refuse, so that no file can take unbounded memory or time. docs/files.md lists them."""

LINE_BYTES = 2**26
FEATURE_INDEX = 10**18
KERNEL_NESTING = 100
MODEL_BYTES = 2**33
DESCRIPTION_BYTES = 2**27
CLASSES = 10_000
