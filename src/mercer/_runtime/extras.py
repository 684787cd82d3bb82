"""Optional dependencies, which load only when they are asked for."""

import importlib
from types import ModuleType


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module of one of the package's extras, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module}, which could not be imported ({error}). Install mercer with its extra, "
            f"mercer[{extra}]: in a clone, that is pip install '.[{extra}]'."
        ) from error
