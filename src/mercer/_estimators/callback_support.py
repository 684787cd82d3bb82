"""scikit-learn's callbacks, which came with its version 1.9. Before that, estimators have no `set_callbacks`."""

from importlib.util import find_spec

if find_spec("sklearn.callback"):
    from sklearn.callback import CallbackSupportMixin, with_callbacks
else:
    CallbackSupportMixin = type("CallbackSupportMixin", (), {})

    def with_callbacks(fit: object) -> object:
        """Return the method as it is."""
        return fit


__all__ = ["CallbackSupportMixin", "with_callbacks"]
