"""From checked arrays to plain models, without scikit-learn. Estimators and LIBSVM's commands both train here."""
