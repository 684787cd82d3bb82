"""Optional dependencies, which load only when they are asked for."""

import importlib
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a module of one of the package's extras, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module}, which could not be imported ({error}). Install mercer with its extra "
            f"{extra!r}: pip install '.[{extra}]' in a clone of it."
        ) from error
