"""`--model auto`: a blend of kernel machines, each on its own learnt scales of the columns."""
