"""Plain models, with the little else that a file of LIBSVM's or LIBLINEAR's says of them."""

from dataclasses import dataclass

from mercer._points.validation import widened
from mercer._runtime.types import Floats, Index, Matrix
from mercer._training.model import KernelModel, LinearModel


@dataclass(frozen=True)
class LibsvmMetadata:
    """What sets a model that came from such a file apart. None means that the file does not say.

    Attributes
    ----------
    any_width : bool
        Whether its number of features is unknown, so that it takes rows with more, and sparse rows with fewer.
    is_zero_based : bool or None
        Whether column 0 is index 0.
    tie_order : ndarray of shape (n_classes,) or None
        The classes in the file's order, by which ties are broken.
    extras : dict or None
        Lines of the header that only these libraries use, by key.
    """

    any_width: bool = False
    is_zero_based: bool | None = None
    tie_order: Index | None = None
    extras: dict[str, Floats | str] | None = None


@dataclass
class LibsvmModel:
    """A kernel machine, of one of LIBSVM's five types."""

    svm_type: str
    model: KernelModel
    n_features: int
    metadata: LibsvmMetadata

    def with_rows(self, X: Matrix) -> tuple[KernelModel, Matrix]:
        """Return the model and some rows of a data file, made equally wide."""
        X = widened(X, self.n_features)
        return self.model.at_width(X.shape[1]), X


@dataclass
class LiblinearModel:
    """A linear model, from one of LIBLINEAR's solvers."""

    solver_type: str
    model: LinearModel
    fit_intercept: bool
    metadata: LibsvmMetadata

    @property
    def n_features(self) -> int:
        return int(self.model.coef.shape[-1])

    def with_rows(self, X: Matrix) -> tuple[LinearModel, Matrix]:
        """Return the model and some rows of a data file, made at least as wide."""
        return self.model, widened(X, self.n_features)
