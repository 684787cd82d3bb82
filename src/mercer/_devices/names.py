"""The ways to spell a device. Reading them does not import PyTorch."""

import re
import sys

from mercer._runtime.parameters import Rule

#: PyTorch's accelerators, by its own names. Any other of its devices takes the prefix "torch:".
_NAME = re.compile(r"dask|(cpu|cuda|mps|xpu|hpu|xla|mtia)(:\d+)?|torch:.+")


def is_torch_device(value: object) -> bool:
    """Return whether this is a `torch.device`."""
    return isinstance(value, getattr(sys.modules.get("torch"), "device", ()))


def device_name(device: object) -> str:
    """Return text that means the same as a valid `device`. The host is always "cpu"."""
    name = str(device)
    if name.partition(":")[0] == "cpu":
        return "cpu"
    return name if _NAME.fullmatch(name) else f"torch:{name}"


DEVICE = Rule(
    "'cpu', 'dask', an accelerator such as 'cuda', 'cuda:1' or 'mps', 'torch:<device>' or a torch.device",
    lambda value: _NAME.fullmatch(value) if isinstance(value, str) else is_torch_device(value),
)
#: For the models that cannot use PyTorch.
HOST_OR_DASK = Rule("'cpu' or 'dask'", lambda value: DEVICE.accepts(value) and device_name(value) in ("cpu", "dask"))
