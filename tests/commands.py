"""Run the command line in this process."""

import contextlib
import io
from types import SimpleNamespace

from mercer._cli.main import run


def mercer(*arguments, status=0):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        actual = run([word for each in arguments for word in (each.split() if isinstance(each, str) else [str(each)])])
    result = SimpleNamespace(out=out.buffer.getvalue().decode(), err=err.buffer.getvalue().decode())
    assert actual == status, result.err
    return result
