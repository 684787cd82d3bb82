"""Tables, svmlight files, and the model files of LIBSVM and LIBLINEAR."""

from mercer._exchange.text_models import dump_libsvm_model, load_libsvm_model
from mercer._files.formats import read_table
from mercer._files.svmlight import dump_svmlight_file, load_svmlight_file

__all__ = ["dump_libsvm_model", "dump_svmlight_file", "load_libsvm_model", "load_svmlight_file", "read_table"]
