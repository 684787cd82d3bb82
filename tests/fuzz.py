"""Feed the readers damaged files, under a cap on memory: `python tests/fuzz.py ROUNDS [SEED]`.

Nothing but a result or a one-line `FileFormatError` may come out, and no file may take long.
"""

import faulthandler
import gzip
import io
import lzma
import random
import re
import sys
import warnings
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
from archives import npy, rewritten, rezipped
from specimens import FIXTURES, LABELS, SPECIMENS, X, outputs

import mercer
from mercer._files.streams import FileFormatError

PIECES = [
    b"",
    b"\n",
    b"\r",
    b" ",
    b":",
    b"#",
    b",",
    b"-",
    b"+",
    b"0",
    b"qid:",
    b"nan",
    b"1e999",
    b"\0",
    b"\xff\xfe",
    b"SV\n",
]
PIECES += [b"9" * 5, b"9" * 9, b"9" * 18, b"9" * 40]
PIECES += [b'"', b"'", b";", b"\t", b"{", b"}", b"?", b"%", b"<", b"@data\n"]
ARFF = b"""@relation r
@attribute a numeric
@attribute 'b c' {x, 'y z'}
@attribute d date "yyyy-MM-dd"
@attribute e integer
@data
1.5,x,2020-01-01,3
?,'y z',2021-01-01,4
{0 2, 3 5}
"""
VALUES = [None, -1, 0, 2**40, 1e308, "", "x", True, [], [[]], {"type": "dict", "keys": [], "values": []}, {}]
VALUES += [{"type": "range", "start": 0, "stop": 2**20, "step": 1}]


def damaged(data, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        piece = rng.choice([rng.choice(PIECES), rng.randbytes(1), data[rng.randrange(len(data) + 1) :][:20]])
        data = data[:at] + piece + data[at + rng.choice([0, 1, 1, 5, len(data)]) :]
    return data


def forged(data, rng):
    """Change a value or an array, and make the digests match."""

    def change(document, members):
        if document["sha256"] and rng.random() < 0.4:
            array = np.load(io.BytesIO(members[name := rng.choice(list(document["sha256"]))]))
            others = [array.ravel()[:-1], array[None], np.full(array.shape, rng.choice([-7, 10**9])), array.astype(str)]
            members[name] = rng.choice([npy(rng.choice(others)), damaged(members[name], rng)])
            return
        places, pending = [], [document["model"]]
        while pending:
            if isinstance(node := pending.pop(), dict | list):
                places += [(node, key) for key in (node if isinstance(node, dict) else range(len(node)))]
                pending += node.values() if isinstance(node, dict) else node
        node, key = rng.choice(places)
        node[key] = rng.choice(VALUES)

    return rewritten(data, change)


def damaged_within(data, rng):
    """Damage one member of a zip archive, or one of its numbers, and keep the archive sound."""
    name = rng.choice(zipfile.ZipFile(io.BytesIO(data)).namelist())

    def change(member):
        if rng.random() < 0.5 or not (numbers := list(re.finditer(rb"[0-9]+", member))):
            return damaged(member, rng)
        start, end = rng.choice(numbers).span()
        return member[:start] + rng.choice([b"0", b"-1", b"9" * 5, b"9" * 12]) + member[end:]

    return rezipped(data, name, change)


def flipped(data, rng):
    """Change a few bytes in place, which leaves a binary file's offsets as they were."""
    changed = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        changed[rng.randrange(len(data))] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
    return bytes(changed)


def tables():
    """Return a small table in each format, with the ways to damage it."""
    frame = pd.DataFrame({"a": [1.5, None, 3], "b": ["x", "y, z", None], "c": [1, 2, 2**60], "d": pd.Timestamp(0)})
    text, xlsx, npz, zipped = frame.to_csv(index=False).encode(), io.BytesIO(), io.BytesIO(), io.BytesIO()
    frame.to_excel(xlsx, index=False)
    np.savez(npz, X=np.eye(3), y=np.array(["a", "b", "c"]), z=np.zeros(3, [("p", "i4"), ("q", "f8")]))
    frame.to_csv(zipped, compression="zip")
    texts = [text, frame.to_csv(sep=";", decimal=",").encode("utf-16"), ARFF]
    packed = [frame.to_parquet(compression=None), frame.to_parquet(), gzip.compress(text), lzma.compress(text)]
    return (
        [(each, [damaged]) for each in texts]
        + [(each, [damaged, flipped, flipped]) for each in packed]
        + [(each.getvalue(), [flipped, damaged_within, damaged_within]) for each in (xlsx, npz, zipped)]
    )


def as_text(model):
    mercer.io.dump_libsvm_model(model, stream := io.BytesIO())
    return stream.getvalue()


def main(rounds, seed=0):
    y = np.unique(LABELS, return_inverse=True)[1]
    models = [mercer.SVC(probability=True, random_state=0), mercer.SVR(kernel="poly"), mercer.LinearSVC()]
    texts = [as_text(model.fit(X[:9], y[:9])) for model in models]
    texts.append(as_text(mercer.SVC(kernel="precomputed").fit(X @ X.T, y)))
    files = [(path.read_bytes(), SPECIMENS[path.stem][1]) for path in sorted(FIXTURES.glob("*/*.mercer"))]
    for data, rows in files:  # compile before the clock runs
        outputs(mercer.load(io.BytesIO(data)), rows)
    mercer.io.load_svmlight_file(io.BytesIO(b"1 1:1"))
    for table, _ in (samples := tables()):  # load the libraries before the cap
        mercer.io.read_table(io.BytesIO(table))
    if sys.platform == "linux":
        import resource

        with open("/proc/self/statm") as status:
            size = int(status.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 2**30, resource.RLIM_INFINITY))
    warnings.simplefilter("ignore")
    rng, refused = random.Random(seed), 0
    for number in range(rounds):
        faulthandler.dump_traceback_later(60, exit=True)
        (data, rows), (table, harms) = rng.choice(files), rng.choice(samples)
        for read, content in [
            (mercer.io.load_svmlight_file, damaged(b"1 qid:3 1:0.5 7:-2e3 # note\n-1 qid:3 2:1\n+1 qid:4\n", rng)),
            (lambda f: mercer.io.load_svmlight_file(f, multilabel=True), damaged(b"1,2 1:0.5\n 2:1\n3 4:1 3:1\n", rng)),
            (mercer.io.load_libsvm_model, damaged(rng.choice(texts), rng)),
            (mercer.load, damaged(data, rng)),
            (mercer.load, forged(data, rng)),
            (mercer.io.read_table, rng.choice(harms)(table, rng)),
        ]:
            try:
                result = read(io.BytesIO(content))
            except FileFormatError as error:
                if "\n" in str(error) or isinstance(error.__cause__, MemoryError):
                    raise AssertionError(f"round {number}") from error
                refused += 1
                continue
            if read is mercer.load:
                with suppress(Exception):  # a forged model may fail to predict, but must not crash the process
                    outputs(result, rows)
    faulthandler.cancel_dump_traceback_later()
    print(f"{refused} of {6 * rounds} refused")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
