"""Plain functions from a problem and a kernel matrix to a solution. They know nothing of labels.

Each threshold says what it affects. One of speed changes the route, and so the last digits, but a
solution that has converged is still within its tolerance. One of correctness decides what is
reported: convergence, an error, or how accurate a result is.
"""
