"""Every public name has an example that runs, and types that an editor can use."""

import doctest
import inspect
import typing

import matplotlib
import pytest

import mercer

matplotlib.use("Agg")
MODULES = [mercer, mercer.io, mercer.kernels, mercer.plot, mercer.rkhs, mercer.weighting]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}


@pytest.mark.parametrize("name", PUBLIC)
@pytest.mark.usefixtures("in_scratch")
def test_the_examples_run(name):
    assert ">>>" in PUBLIC[name].__doc__
    runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), []
    for test in doctest.DocTestFinder().find(PUBLIC[name], name, globs={}):
        runner.run(test, out=report.append)
    matplotlib.pyplot.close("all")
    assert runner.tries
    assert not runner.failures, "".join(report)


@pytest.mark.parametrize("name", [name for name, kind in PUBLIC.items() if hasattr(kind, "fit")])
def test_an_estimators_methods_have_real_types(name):
    assert typing.get_type_hints(PUBLIC[name].fit)["return"] is typing.Self
    for method in ("fit", "partial_fit", "predict", "decision_function", "predict_proba", "transform"):
        if hasattr(PUBLIC[name], method):
            hints = typing.get_type_hints(getattr(PUBLIC[name], method))
            assert "return" in hints
            assert typing.Any not in hints.values(), method
