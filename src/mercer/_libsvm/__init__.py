"""The text of LIBSVM's and LIBLINEAR's model files, to and from plain models."""
