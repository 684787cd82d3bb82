"""Writers neither destroy nor litter."""

import gzip
import os
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mercer
from mercer._files import output
from mercer._files.output import check_writable, written
from mercer._training.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("in_scratch")
posix = pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd and POSIX signals")
X, Y = np.array([[0.0], [1.0], [2.0], [3.0]]), np.array([0, 0, 1, 1])
MAGIC = {".gz": b"\x1f\x8b", ".GZ": b"\x1f\x8b", ".bz2": b"BZh", ".xz": b"\xfd7z", ".zst": b"\x28\xb5", ".zip": b"PK"}


@pytest.mark.parametrize("suffix", MAGIC)
def test_every_writer_compresses_as_the_name_says(suffix, tmp_path):
    model = mercer.SVC().fit(X, Y)
    mercer.save(model, f"a{suffix}")
    mercer.io.dump_libsvm_model(model, f"b{suffix}")
    mercer.io.dump_svmlight_file(X, Y, f"c{suffix}")
    assert [path.read_bytes().startswith(MAGIC[suffix]) for path in tmp_path.iterdir()] == [True] * 3
    assert_array_equal(mercer.load(f"a{suffix}").dual_coef_, model.dual_coef_)
    assert_array_equal(mercer.io.load_libsvm_model(f"b{suffix}").intercept_, model.intercept_)
    assert_array_equal(mercer.io.load_svmlight_file(f"c{suffix}")[0].toarray(), X)


def test_a_model_goes_into_streams_that_cannot_go_back():
    with gzip.open("a", "wb") as packed, open("b", "ab") as appending:
        mercer.save(mercer.SVC(C=3), packed)
        mercer.save(mercer.SVC(C=3), appending)
    mercer.save(mercer.SVC(C=3), "c.zip")
    assert [mercer.load(name).C for name in ("a", "b", "c.zip")] == [3, 3, 3]
    with zipfile.ZipFile("c.zip") as archive:
        assert "model.json" in archive.namelist()


@pytest.mark.parametrize("name", ["m.onnx", "m.ONNX.gz"])
def test_a_name_that_promises_onnx_is_refused(name):
    with pytest.raises(ValueError, match="mercer export"):
        mercer.save(mercer.SVC(), name)
    assert not os.listdir()


@posix
@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_a_descriptor_is_written_where_it_stands(mode, tmp_path):
    with open("log", mode, buffering=0) as log:
        os.symlink(name := f"/dev/fd/{log.fileno()}", "link")
        log.write(b"a")
        for target in (name, "link"):
            with written(target) as stream:
                stream.write(b"b")
        log.write(b"c")
    assert (tmp_path / "log").read_bytes() == b"abbc"
    with open("log", "rb") as reading, pytest.raises(OSError, match="/dev/fd"):
        check_writable(f"/dev/fd/{reading.fileno()}")


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"])
def test_a_signal_leaves_no_draft(name, handler, tmp_path):
    (tmp_path / "a").write_text("old")
    code = f"""if True:
        import signal
        from mercer._files.output import written
        signal.signal(signal.{name}, signal.{handler})
        with written("a") as stream:
            stream.write(b"new")
            signal.raise_signal(signal.{name})
        assert signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, signal.SIG_IGN)
    """
    status = subprocess.run([sys.executable, "-c", code]).returncode
    expected = (-getattr(signal, name), ["old"]) if handler == "SIG_DFL" else (0, ["new"])
    assert (status, [path.read_text() for path in tmp_path.iterdir()]) == expected


def refuse_replacing(monkeypatch, times):
    replace, refusals = os.replace, iter(range(times))

    def busy(source, target):
        if next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied", source)
        replace(source, target)

    monkeypatch.setattr(os, "replace", busy)
    monkeypatch.setattr(output, "_SECONDS_BEFORE_RETRIES", (0, 0, 0))


def test_a_busy_file_is_tried_again(monkeypatch):
    refuse_replacing(monkeypatch, 3)
    mercer.save(mercer.SVC(C=3), "m")
    refuse_replacing(monkeypatch, 4)
    with pytest.raises(PermissionError, match="may have it open: 'm'"):
        mercer.save(mercer.SVC(C=4), "m")
    assert (os.listdir(), mercer.load("m").C) == (["m"], 3)


def test_a_read_only_file_stays(monkeypatch, tmp_path):
    (tmp_path / "m").write_text("old")
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(PermissionError, match="read-only"):
        mercer.save(mercer.SVC(), "m")
    assert (tmp_path / "m").read_text() == "old"


@pytest.mark.parametrize(("path", "cause"), [("no/fit", "does not exist"), (".", "a folder"), ("x" * 300, "")])
def test_a_checkpoint_that_cannot_be_written_is_refused_at_once(path, cause):
    with pytest.raises(OSError, match=f"checkpoint cannot be written.*{cause}"):
        Checkpoint(path, "rbf", [])


def test_a_failing_checkpoint_warns_once(monkeypatch):
    refuse_replacing(monkeypatch, 10**6)
    checkpoint = Checkpoint("fit", "rbf", [])
    with pytest.warns(UserWarning, match="The fit goes on") as log:
        [checkpoint.write() for _ in range(3)]
    assert (len(log), os.listdir()) == (1, [])


@pytest.mark.parametrize("name", ["fit.npz", "fit.gz", "fit.zip"])
def test_a_checkpoint_opens_again_under_any_name(name):
    Checkpoint(name, "rbf", []).write()
    with pytest.raises(ValueError, match="other data"):
        Checkpoint(name, "linear", [])
    Checkpoint(name, "rbf", []).discard()
    assert not os.listdir()
