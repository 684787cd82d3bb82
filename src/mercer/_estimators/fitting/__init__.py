"""Those who follow a fit: the progress bar and scikit-learn's callbacks."""
