"""scikit-learn estimators: each validates its input, states a problem, solves it and keeps the result."""
