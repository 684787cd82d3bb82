"""Read a model file of either library."""

from dataclasses import replace

from mercer._files.streams import Source
from mercer._libsvm.header import ModelText
from mercer._libsvm.liblinear import read_liblinear
from mercer._libsvm.libsvm import read_libsvm
from mercer._libsvm.model import LiblinearModel, LibsvmModel


def read_model(
    source: Source, n_features: int | None, zero_based: bool | str, may_be_dense: bool = False
) -> LibsvmModel | LiblinearModel:
    """Return what a file describes. See `mercer.io.load_libsvm_model` and `Lines.matrix` for the arguments."""
    text = ModelText(source)
    found = (
        read_libsvm(text, n_features, zero_based, may_be_dense)
        if "svm_type" in text
        else read_liblinear(text, n_features)
    )
    source.warn_if_cut()
    found.metadata = replace(found.metadata, any_width=n_features is None)
    return found
