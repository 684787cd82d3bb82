"""Models as files: in our own format, in those of LIBSVM and LIBLINEAR, and in ONNX."""
