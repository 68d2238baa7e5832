"""Learners in files: a NumPy .npz of plain arrays, one of which is a JSON description."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from rnngen import files
from rnngen import spec as specs
from rnngen.errors import BuildError, FileError
from rnngen.learning.settings import Settings, resolve_settings
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network, compile
from rnngen.spec.mistakes import brief

_FORMAT = 1
_MOST_UNPACKED = 64 << 20


class Snapshot(NamedTuple):
    """A learner at one moment. `memory` holds what it has learnt besides the weights."""

    net: Network
    settings: Settings
    samples: int
    w: Array
    memory: dict[str, Array]


class _FileHeader(msgspec.Struct):
    kind: Literal["rnngen learner"]
    format: int


class _SavedLearner(_FileHeader):
    name: str
    spec: str
    sizes: dict[str, int]
    sample_time: float | int | None
    dtype: str
    method: str
    options: dict[str, Any]
    samples: int
    notes: dict[str, Any] = msgspec.field(default_factory=dict)


def save(
    snapshot: Snapshot, path: files.PathLike, extras: Mapping[str, Array], notes: dict[str, Any]
) -> None:
    """`extras` and `notes` are the caller's own arrays and JSON, which `opened` gives back."""
    net, settings, samples, w, memory = snapshot
    vectors = {name: value for name, value in settings.options.items() if isinstance(value, np.ndarray)}
    saved = _SavedLearner(
        kind="rnngen learner",
        format=_FORMAT,
        name=net.spec.name,
        spec=net.spec.source,
        sizes=dict(net.spec.sizes),
        sample_time=net.spec.sample_time,
        dtype=net.dtype.name,
        method=settings.method,
        options={name: value for name, value in settings.options.items() if name not in vectors},
        samples=samples,
        notes=notes,
    )
    description = json.dumps(msgspec.structs.asdict(saved))  # msgspec would write infinity as null
    groups = {"option": vectors, "memory": memory, "extra": extras}
    content = {f"{group}.{name}": x for group, members in groups.items() for name, x in members.items()}
    content |= {"description": np.frombuffer(description.encode(), np.uint8), "w": w}
    with files.replacing(path) as stream:
        np.savez(stream, **content)  # type: ignore[arg-type, unused-ignore]


@contextmanager
def opened(path: files.PathLike) -> Iterator[tuple[Snapshot, dict[str, Array], dict[str, Any]]]:
    """Reads what `save` wrote. Whatever the block then refuses counts as damage to the file."""
    with files.opened(path) as stream:
        try:
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                unpacked = sum(member.file_size for member in archive.zip.infolist()) if archive.zip else 0
                # Plain arrays are no larger than the file, which compressed ones could be many times over.
                if unpacked > max(os.path.getsize(stream.name), _MOST_UNPACKED):
                    raise ValueError("it unpacks to far more than a learner does")
                saved = _description(archive, path)
                yield _snapshot(archive, saved), _group(archive, "extra"), saved.notes
        except (FileError, BuildError):
            raise
        except Exception as error:  # Each layer, from zip to the spec, has errors of its own for damage.
            raise FileError(f"{path} is damaged, or is not a saved learner: {brief(error, 600)}") from error


def _description(archive: Mapping[str, Array], path: files.PathLike) -> _SavedLearner:
    content = json.loads(archive["description"].tobytes())
    if (version := msgspec.convert(content, _FileHeader).format) > _FORMAT:
        raise FileError(f"{path} was saved by a newer rnngen (format {version}). Upgrade to read it.")
    return msgspec.convert(content, _SavedLearner)


def _snapshot(archive: Mapping[str, Array], saved: _SavedLearner) -> Snapshot:
    net = compile(specs.parse(saved.spec, saved.name, saved.sizes, saved.sample_time), dtype=saved.dtype)
    settings = resolve_settings(net.spec, net.dtype, saved.method, saved.options | _group(archive, "option"))
    return Snapshot(net, settings, saved.samples, archive["w"], _group(archive, "memory"))


def _group(archive: Mapping[str, Array], group: str) -> dict[str, Array]:
    members = {key.partition(".")[2]: archive[key] for key in archive if key.startswith(f"{group}.")}
    for name, array in members.items():
        if array.dtype.kind != "f":
            raise ValueError(f"{name} is of type {array.dtype}")
    return members
