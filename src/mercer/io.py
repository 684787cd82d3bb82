"""Tables, svmlight files, ONNX, and the model files of LIBSVM and LIBLINEAR."""

from mercer._exchange.libsvm import dump_libsvm_model, load_libsvm_model
from mercer._exchange.onnx.export import dump_onnx
from mercer._files.svmlight import dump_svmlight_file, load_svmlight_file
from mercer._tabular.readers.formats import read_table

__all__ = [
    "dump_libsvm_model",
    "dump_onnx",
    "dump_svmlight_file",
    "load_libsvm_model",
    "load_svmlight_file",
    "read_table",
]
