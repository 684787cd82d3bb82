"""Let a search choose its own grid for C and gamma, and draw the scores."""

from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

from mercer import SVCCV, plot

X, y = load_breast_cancer(return_X_y=True)
ax = plot.search(SVCCV().fit(scale(X), y))
ax.figure.savefig("search.png", dpi=80, bbox_inches="tight")
