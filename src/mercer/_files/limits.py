"""What readers refuse, so that no file can take unbounded memory or time. docs/files.md lists them."""

LINE_BYTES = 2**26
FEATURE_INDEX = 10**18
KERNEL_NESTING = 100
MODEL_BYTES = 2**33
DESCRIPTION_BYTES = 2**27
CLASSES = 10_000
#: Each takes about a kilobyte, however few rows there are.
COLUMNS = 2**20
#: Excel's own limit.
SHEET_ROWS = 2**20
#: A table in memory, at 8 bytes a cell and one a character, may take this much,
TABLE_BYTES = 2**25
#: and this much more for each byte of its file. That is over 1,000 cells, which deflate cannot reach.
TABLE_BYTES_A_BYTE = 10_000
#: Four times what the strongest preset of xz needs.
XZ_BYTES = 2**28
