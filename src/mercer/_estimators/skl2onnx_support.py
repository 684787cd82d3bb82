"""Register each estimator with skl2onnx, whichever is imported first, and without importing it.

skl2onnx has no entry points, and its converters of searches and ensembles look a model's class up in its tables. So a
class is entered there as it is defined, or else as soon as skl2onnx has loaded, which a finder watches for.
"""

import copy
import importlib
import sys
import weakref
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from mercer._runtime.warn import warn

_OPTIONS = {"zipmap": [True, False, "columns"]} | {
    name: [True, False] for name in ("raw_scores", "output_class_labels", "nocl")
}
_CLASSES: weakref.WeakSet[type] = weakref.WeakSet()


def register(kind: type) -> None:
    """Make a class known to skl2onnx, now or when that is imported."""
    _CLASSES.add(kind)
    if hasattr(skl2onnx := sys.modules.get("skl2onnx"), "update_registered_parser"):
        _enter(skl2onnx, [kind])


def _enter(skl2onnx: Any, kinds: list[type]) -> None:
    try:
        for kind in kinds:
            alias = f"Mercer{kind.__name__}"
            skl2onnx.update_registered_converter(kind, alias, _set_shapes, _convert, parser=_parse, options=_OPTIONS)
    except Exception as error:  # which must not fail the import of either package
        warn(f"mercer's estimators could not register with this version of skl2onnx: {error}")


def _converter() -> ModuleType:
    """Load the converter by name, as it is of a later layer. skl2onnx checks the names of the arguments below."""
    return importlib.import_module("mercer._exchange.onnx.skl2onnx")


def _parse(scope: object, model: object, inputs: object, custom_parsers: object = None) -> object:
    return _converter().parse(scope, model, inputs)


def _set_shapes(operator: object) -> None:
    _converter().set_shapes(operator)


def _convert(scope: object, operator: object, container: object) -> None:
    _converter().convert(scope, operator, container)


class _Watcher:
    """A finder that finds nothing itself. It has skl2onnx's own loader register our classes when it is done."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "skl2onnx":
            return None
        later = [each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec")]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec and (loader := spec.loader):

            def exec_module(module: ModuleType) -> None:
                loader.exec_module(module)
                _enter(module, list(_CLASSES))

            spec.loader = copy.copy(loader)
            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


if "skl2onnx" not in sys.modules:
    sys.meta_path.insert(0, _Watcher())
