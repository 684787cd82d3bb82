"""Edit the inside of a model file, or of any zip archive."""

import hashlib
import io
import json
import zipfile

import numpy as np


def rewritten(content, change, sign=True):
    """Apply `change` to the description and the members, and with `sign` make the digests match."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["model.json"])
    change(document, members)
    if sign:
        document["sha256"] = {name: hashlib.sha256(members[name]).hexdigest() for name in document["sha256"]}
    members["model.json"] = json.dumps(document).encode()
    if sign:
        members["model.json.sha256"] = hashlib.sha256(members["model.json"]).hexdigest()
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


def rezipped(content, name, change):
    """Replace one member by what `change` makes of its bytes."""
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as new:
        for each in old.namelist():
            new.writestr(each, change(old.read(each)) if each == name else old.read(each))
    return stream.getvalue()


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()
