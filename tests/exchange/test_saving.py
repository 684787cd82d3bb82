"""`save` and `load`: whole models come back, old files open, and bad files get a clear error."""

import copy
import inspect
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from archives import npy, rewritten
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from specimens import FIXTURES, LABELS, SPECIMENS, TARGET, X, outputs

import mercer
from mercer import kernels as k
from mercer._exchange import records
from mercer._exchange.values import _PLAIN

RECORDS = records.RECORDS | records.step_records()
RELEASED = FIXTURES / "release-45d060f"


def saved(model):
    mercer.save(model, stream := io.BytesIO())
    return stream.getvalue()


def load(content, **options):
    return mercer.load(io.BytesIO(content), **options)


@pytest.mark.parametrize("name", SPECIMENS)
def test_a_model_comes_back_whole(name):
    make, rows = SPECIMENS[name]
    loaded = load(saved(model := make()))
    assert set(vars(model)) - set(vars(loaded)) <= {"_least_slack"}  # which only a fit reads
    assert type(loaded) is type(model)
    assert outputs(loaded, rows) == outputs(model, rows)
    assert repr(loaded).split(" at 0x")[0] == repr(model).split(" at 0x")[0]
    if hasattr(model, "fit"):
        assert set(vars(load(saved(clone(model))))) == set(vars(clone(model)))


def test_every_type_has_a_record_and_a_fixture():
    texts = [zipfile.Path(path, "model.json").read_text() for path in FIXTURES.glob("*/*.mercer")]
    estimators = [name for name in mercer.__all__ if name[0].isupper()]
    kernels = [f"kernel.{name}" for name in set(k.__all__) - {"Kernel", "FeatureMap", "check_kernel"}]
    assert {*estimators, *kernels} <= RECORDS.keys()
    for name in [*RECORDS, *_PLAIN, "additive_chi2"]:
        assert any(f'"type": "{name}"' in text for text in texts), name


@pytest.mark.parametrize("name", [name for name, record in RECORDS.items() if hasattr(record.kind, "get_params")])
def test_a_record_has_every_parameter(name):
    parameters = set(inspect.signature(RECORDS[name].kind).parameters)
    keys = set(RECORDS[name].keys.names) - {"fitted", "frame_names", "output", "defaults", "scikit_learn"}
    if name.startswith("sklearn."):  # whose versions differ, and of which these are never saved
        assert parameters - keys <= {"memory", "input", "force_int_remainder_cols"}
    else:
        assert keys == parameters


def contents(content):
    """Return a file's description, with each array in the place of its name, and each dict without an order."""
    archive = zipfile.ZipFile(io.BytesIO(content))

    def resolved(node):
        if node.get("type") == "array":
            array = np.load(io.BytesIO(archive.read(node["name"])))
            return array.dtype.str, array.shape, array.tobytes()
        return dict(zip(map(repr, node["keys"]), node["values"], strict=True)) if node.get("type") == "dict" else node

    return json.loads(archive.read("model.json"), object_hook=resolved)["model"]


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.mercer")), ids=lambda path: path.stem)
def test_a_released_file_saves_again_with_the_same_keys_and_values(path):
    assert contents(saved(mercer.load(path))) == contents(path.read_bytes())


def objects_in(node):
    """Yield each object of a description whose keys the format sets."""
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from objects_in(child)


@pytest.mark.parametrize("name", ["svc-libsvm", "svr-cv", "table", "online-kernel", "unfitted"])
def test_an_unknown_key_is_refused_wherever_it_is(name):
    content = (RELEASED / f"{name}.mercer").read_bytes()
    document = json.loads(zipfile.ZipFile(io.BytesIO(content)).read("model.json"))
    places = {each["type"]: place for place, each in enumerate(objects_in(document["model"]))}
    changes = [lambda document, _: document.update(novelty=1)]
    changes += [
        lambda document, _, place=place: list(objects_in(document["model"]))[place].update(novelty=1)
        for place in places.values()
    ]
    for change in changes:
        with pytest.raises(ValueError, match=r"the key 'novelty'.*upgrade"):
            load(rewritten(content, change))


@pytest.mark.parametrize(("name", "key"), [("svc-libsvm", "precedence"), ("online-kernel", "budget")])
def test_a_renamed_key_of_the_fitted_state_is_refused(name, key):
    def rename(document, _):
        keys = [each["keys"] for each in objects_in(document["model"]["fitted"]) if key in each.get("keys", ())][-1]
        keys[keys.index(key)] = "novelty"

    with pytest.raises(ValueError, match=r"the key 'novelty'.*upgrade"):
        load(rewritten((RELEASED / f"{name}.mercer").read_bytes(), rename))


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/*.mercer")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_released_file_still_opens(path):
    actual = outputs(mercer.load(path), SPECIMENS[path.stem][1])
    for method, expected in json.loads(path.with_suffix(".json").read_text()).items():
        if isinstance(expected[0], str):
            assert actual[method] == expected
        else:
            assert_allclose(np.array(actual[method], float), expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", ["online", "online-kernel"])
def test_a_stream_goes_on_after_loading(name):
    model = SPECIMENS[name][0]()
    assert_array_equal(
        *(each.partial_fit(X[::-1], LABELS).decision_function(X) for each in (load(saved(model)), model))
    )


def test_a_gaussian_process_keeps_its_likelihood():
    model = SPECIMENS["gaussian-sklearn"][0]()
    assert load(saved(model)).log_marginal_likelihood(model.theta_ + 0.1) == model.log_marginal_likelihood(
        model.theta_ + 0.1
    )


class Own(k.Kernel):
    def __call__(self, X, Z=None):
        return X @ (X if Z is None else Z).T


def own(A, B=None):
    return A if B is None else A @ B.T


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (mercer.SVC(kernel=own), "SVC.kernel is the function own"),
        (mercer.SVR(kernel=k.RBF() + k.FeatureMap(own)), "SVR.kernel.k2 is the function own"),
        (Own(), "class Own"),
        (mercer.SVCCV(scoring=own), "Save its best_estimator_"),
        ({}, "not dict"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_code_cannot_be_saved_and_the_old_file_stays(model, message, tmp_path):
    (path := tmp_path / "model").write_text("old")
    with pytest.raises(TypeError, match=message):
        mercer.save(model, path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_bad_files_get_a_clear_error():
    content = saved(model := mercer.SVR().fit(X, TARGET))
    huge = npy(np.zeros(1)).replace(b"(1,), }" + b" " * 11, b"(100000000000,), }")
    for bad, message in [
        (content[: len(content) // 2], "cut short"),
        (b"", "not a mercer model"),
        (pickle.dumps(model), "pickle"),
        (rewritten(content, lambda document, _: document["model"].update(C=2), False), "altered"),
        (rewritten(content, lambda _, members: members.update({"arrays/0.npy": npy(X)}), False), "digest"),
        (rewritten(content, lambda document, _: document.update(version=99), False), "newer mercer"),
        (rewritten(content, lambda document, _: document["model"].update(type="os.system")), "no record"),
        (rewritten(content, lambda _, members: members.update({"arrays/0.npy": npy([{}])})), "plain values"),
        (rewritten(content, lambda _, members: members.update({"arrays/0.npy": huge})), "stated size"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(bad)
    with pytest.raises(ValueError, match="max_bytes"):
        load(content, max_bytes=100)


def test_nesting_is_limited_both_ways():
    kernel = sum([k.RBF()] * 99, k.Linear())
    content = saved(kernel)
    assert load(content) == kernel
    with pytest.raises(ValueError, match="100 deep"):
        saved(kernel + 1)

    def deepen(document, _):
        document["model"] = {"type": "kernel.Normalized", "kernel": copy.deepcopy(document["model"])}

    with pytest.raises(ValueError, match="limit of 100"):
        load(rewritten(content, deepen))
