"""Plain functions from a problem and a kernel matrix to a solution. They know nothing of labels."""
