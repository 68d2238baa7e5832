"""Learners in files: a NumPy .npz of plain arrays, one of which is a JSON description."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from rnngen import files
from rnngen import spec as specs
from rnngen.learning.learner import Learner, online
from rnngen.errors import BuildError, FileError
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import compile
from rnngen.spec.mistakes import brief

_KIND, _FORMAT = "rnngen learner", 1
_MOST_UNPACKED = 64 << 20


def save(
    learner: Learner,
    path: files.PathLike,
    extras: Mapping[str, Array] | None = None,
    notes: Mapping[str, Any] | None = None,
) -> None:
    """`extras` and `notes` are the caller's own arrays and JSON, which `opened` gives back."""
    samples, w, snapshot = learner.frozen()
    spec, options = learner.net.spec, learner.settings.options
    vectors = {name: value for name, value in options.items() if isinstance(value, np.ndarray)}
    description = {
        "kind": _KIND,
        "format": _FORMAT,
        "name": spec.name,
        "spec": spec.source,
        "sizes": dict(spec.sizes),
        "sample_time": spec.sample_time,
        "dtype": learner.net.dtype.name,
        "method": learner.settings.method,
        "options": {name: value for name, value in options.items() if name not in vectors},
        "samples": samples,
        "notes": notes or {},
    }
    groups = {"option": vectors, "memory": snapshot, "extra": extras or {}}
    content = {f"{group}.{name}": x for group, members in groups.items() for name, x in members.items()}
    content |= {"description": np.frombuffer(json.dumps(description).encode(), np.uint8), "w": w}
    with files.replacing(path) as stream:
        np.savez(stream, **content)  # type: ignore[arg-type, unused-ignore]


@contextmanager
def opened(path: files.PathLike) -> Iterator[tuple[Learner, dict[str, Array], dict[str, Any]]]:
    """The learner, the extras and the notes. What the block cannot use counts as damage to the file."""
    try:
        stream = files.checked_path(path).open("rb")
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from error
    try:
        with stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            members = archive.zip.infolist() if archive.zip else []
            # Plain arrays are no larger than the file, which compressed ones could be many times over.
            if sum(member.file_size for member in members) > max(
                os.path.getsize(stream.name), _MOST_UNPACKED
            ):
                raise ValueError("it unpacks to far more than a learner does")
            described = json.loads(archive["description"].tobytes())
            yield _learner(archive, described, path), _group(archive, "extra"), described.get("notes", {})
    except (FileError, BuildError):
        raise
    except Exception as error:  # Each layer, from zip to the spec, has errors of its own for damage.
        raise FileError(f"{path} is damaged, or is not a saved learner: {brief(error, 600)}") from error


def _learner(archive: Mapping[str, Array], described: Mapping[str, Any], path: files.PathLike) -> Learner:
    if described["kind"] != _KIND:
        raise ValueError(f"it holds a {described['kind']}")
    if described["format"] > _FORMAT:
        raise FileError(
            f"{path} was saved by a newer rnngen (format {described['format']}). Upgrade to read it."
        )
    spec = specs.parse(described["spec"], described["name"], described["sizes"], described["sample_time"])
    options = described["options"] | _group(archive, "option")
    learner = online(compile(spec, dtype=described["dtype"]), archive["w"], described["method"], **options)
    learner.memory.restore(_group(archive, "memory"))
    learner.samples = int(described["samples"])
    return learner


def _group(archive: Mapping[str, Array], group: str) -> dict[str, Array]:
    members = {key.partition(".")[2]: archive[key] for key in archive if key.startswith(f"{group}.")}
    for name, array in members.items():
        if array.dtype.kind != "f":
            raise ValueError(f"{name} is of type {array.dtype}")
    return members
