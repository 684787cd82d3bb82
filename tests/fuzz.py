"""Feed our own parsers damaged files, under a cap on memory: `python tests/fuzz.py ROUNDS [SEED]`.

Nothing but a result or a one-line `FileFormatError` may come out, and no file may take long.
"""

import faulthandler
import io
import random
import sys
import warnings
from contextlib import suppress

import numpy as np
from archives import npy, rewritten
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
VALUES = [None, -1, 0, 2**40, 1e308, "", "x", True, [], [[]], {"type": "dict", "keys": [], "values": []}, {}]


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
    if sys.platform == "linux":
        import resource

        with open("/proc/self/statm") as status:
            size = int(status.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 2**30, resource.RLIM_INFINITY))
    warnings.simplefilter("ignore")
    rng, refused = random.Random(seed), 0
    for number in range(rounds):
        faulthandler.dump_traceback_later(60, exit=True)
        data, rows = rng.choice(files)
        for read, content in [
            (mercer.io.load_svmlight_file, damaged(b"1 qid:3 1:0.5 7:-2e3 # note\n-1 qid:3 2:1\n+1 qid:4\n", rng)),
            (lambda f: mercer.io.load_svmlight_file(f, multilabel=True), damaged(b"1,2 1:0.5\n 2:1\n3 4:1 3:1\n", rng)),
            (mercer.io.load_libsvm_model, damaged(rng.choice(texts), rng)),
            (mercer.load, damaged(data, rng)),
            (mercer.load, forged(data, rng)),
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
    print(f"{refused} of {5 * rounds} refused")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
