"""LIBSVM's commands. They work on plain models, and so load no estimator."""
