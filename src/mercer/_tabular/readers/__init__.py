"""Tables as people save them, read through pandas and the libraries of each format."""
