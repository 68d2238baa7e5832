"""A model to and from its file: one JSON object, as docs/model-file.md lays down. Nothing in it is run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, astuple
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from rnngen import files
from rnngen import spec as specs
from rnngen.errors import Error, FileError
from rnngen.labels import Placeholders, placeholders
from rnngen.model.training import SetAside, Training
from rnngen.runtime.arrays import Array, real_type
from rnngen.runtime.network import Network
from rnngen.system import Disturbance, Scaling, StatePrior, System

FORMAT, VERSION = "rnngen-model", 2
MOST_BYTES = 2**28
# A short number or an empty list takes many times its bytes once it is read.
MOST_NUMBERS, MOST_MARKS = 2**24, 2**21
# The keys that version 2 added, with the values that they have in version 1.
_ADDED = {"lead": 0, "disturbance": None, "input_range": None}
_ADDED_TO_TRAINING = {"criterion": "free run", "findings": (), "set_aside": ()}


_Count = Annotated[int, msgspec.Meta(ge=0)]


class _SavedSignals(msgspec.Struct):
    names: tuple[str, ...]
    offset: Array
    scale: Array
    named: bool = False


class _SavedTraining(msgspec.Struct):
    method: str
    reason: str
    seed: int
    seconds: float
    starts: int
    l2: float
    l1: float
    history: Array
    validation_history: Array
    warnings: tuple[str, ...]
    search: list[tuple[dict[str, int], float | None]]
    rmse: Array | None = None
    validation_rmse: Array | None = None
    standard_errors: Array | None = None
    criterion: Literal["free run", "innovations"] = "free run"
    findings: tuple[str, ...] = ()
    set_aside: tuple[tuple[_Count, _Count, str, float | None], ...] = ()


class _SavedModel(msgspec.Struct):
    version: Literal[1, 2]
    name: str
    spec: str
    sizes: dict[str, int]
    dtype: str
    inputs: _SavedSignals
    outputs: _SavedSignals
    weights: Array
    state: Array
    spec_sample_time: float | int | None = None
    sample_time: float | None = None
    time_step: float | int | None = None
    prior: StatePrior | None = None
    training: _SavedTraining | None = None
    lead: int = 0
    disturbance: Disturbance | None = None
    input_range: Array | None = None


def save(path: files.PathLike, model: System, time_step: float | None, training: Training | None) -> None:
    spec = model.spec
    content: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "name": spec.name,
        "spec": spec.source,
        "sizes": dict(spec.sizes),
        "spec_sample_time": spec.sample_time,
        "dtype": model.network.dtype.name,
        "sample_time": model.sample_time,
        "time_step": time_step,
        "inputs": _signals(model.input_names, model.input_scaling),
        "outputs": _signals(model.output_names, model.output_scaling),
        "weights": model.w,
        "state": model.state,
        "prior": model.prior and asdict(model.prior),
        "lead": model.lead,
        "disturbance": model.disturbance and asdict(model.disturbance),
        "input_range": None if model.input_range is None else model.input_range.tolist(),
        "training": training and vars(training) | {"set_aside": tuple(map(astuple, training.set_aside))},
    }
    # The oldest version that holds it all, so that as many releases as can be will read it.
    if not any(spec.delays) and all(table[key] == usual for table, key, usual in _added(content)):
        content["version"] = 1
        _drop_added(content)
    lines = (f'"{key}": {json.dumps(_plain(value), allow_nan=False)}' for key, value in content.items())
    data = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
    if limit := _limit_passed(data):
        raise FileError(f"cannot write {path}: it would be over the limit of {limit}")
    with files.replacing(path) as stream:
        stream.write(data)


@contextmanager
def opened(path: files.PathLike) -> Iterator[tuple[System, float | None, Training | None]]:
    """Reads what `save` wrote. Whatever the block then refuses counts as damage to the file."""
    content = _read(path)
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise FileError(f"{path} is in format {version}, but this rnngen reads up to {VERSION}: upgrade it")
    if version == 1:
        _drop_added(content)  # they were unknown keys then, and ignored
    try:
        saved = msgspec.convert(content, _SavedModel, dec_hook=_array)
        system = _system(saved)
        yield system, saved.time_step, _training(saved.training, system) if saved.training else None
    except (Error, ValueError, OverflowError) as error:
        raise FileError(f"{path} is damaged: {error}") from error


def _added(content: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str, object]]:
    """Each key that version 2 added, with its table and its value in version 1."""
    for table, added in ((content, _ADDED), (content.get("training"), _ADDED_TO_TRAINING)):
        if isinstance(table, dict):
            yield from ((table, key, usual) for key, usual in added.items())


def _drop_added(content: dict[str, Any]) -> None:
    for table, key, _ in _added(content):
        table.pop(key, None)


def _signals(names: tuple[str, ...], scaling: Scaling) -> dict[str, Any]:
    return {"names": names, "named": not isinstance(names, Placeholders), **asdict(scaling)}


def _names(signals: _SavedSignals, letter: str) -> tuple[str, ...]:
    usual = placeholders(letter, len(signals.names))
    return usual if not signals.named and signals.names == usual else signals.names


def _plain(value: Any) -> Any:
    """Standard JSON has no NaN or infinity, so those become null."""
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, np.ndarray | np.generic | float):
        return np.where(np.isfinite(value), np.asarray(value).astype(object), np.asarray(None)).tolist()
    return value


def _limit_passed(data: bytes) -> str | None:
    if len(data) > MOST_BYTES:
        return f"{MOST_BYTES >> 20} MiB"
    if data.count(b",") > MOST_NUMBERS:
        return f"{MOST_NUMBERS:,} numbers"
    if sum(map(data.count, b'[{"')) > MOST_MARKS:
        return f"{MOST_MARKS:,} opening brackets and quotes"
    return None


def _read(path: files.PathLike) -> dict[str, Any]:
    with files.opened(path) as stream:
        data = stream.read(MOST_BYTES + 1)
    if limit := _limit_passed(data):
        raise FileError(f"{path} is over the limit of {limit} for a model file")
    try:
        content = json.loads(data)  # msgspec's own parser takes no UTF-16 or byte order mark
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() in data:
            raise FileError(f"{path} is damaged or cut short: {error}") from error
        content = None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise FileError(f"{path} is not an rnngen model file, such as `rnngen fit` and `Model.save` write")
    return content


def _array(_: type, values: object) -> Array:
    """msgspec adds the key to this function's error."""
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(values, list):
            return np.array(values, np.float64)
    raise ValueError("Expected an array of numbers")


def _system(saved: _SavedModel) -> System:
    spec = specs.parse(saved.spec, f"{saved.name}.toml", saved.sizes, saved.spec_sample_time)
    # Estimating a state squares them.
    if saved.prior and np.abs(saved.prior.states).max(initial=0) > 1e150:
        raise ValueError("the prior's states are too large")
    return System(
        Network(spec, real_type(saved.dtype)),
        saved.weights,
        Scaling(saved.inputs.offset, saved.inputs.scale),
        Scaling(saved.outputs.offset, saved.outputs.scale),
        _names(saved.inputs, "u"),
        _names(saved.outputs, "y"),
        saved.sample_time,
        saved.state,
        saved.prior,
        saved.disturbance,
        saved.input_range,
        saved.lead,
    )


def _training(saved: _SavedTraining, system: System) -> Training:
    fields, spec = msgspec.structs.asdict(saved), system.spec
    sizes = {"rmse": spec.n_outputs, "validation_rmse": spec.n_outputs, "standard_errors": spec.n_weights}
    for key, size in sizes.items():
        if fields[key] is not None and fields[key].shape != (size,):
            raise ValueError(f"{key} must hold {size} numbers")
    # Here null stands for infinity.
    if saved.standard_errors is not None:
        fields["standard_errors"] = np.where(np.isnan(saved.standard_errors), np.inf, saved.standard_errors)
    fields["search"] = tuple((tried, np.inf if error is None else error) for tried, error in saved.search)
    fields |= {key: fields[key].ravel() for key in ("history", "validation_history")}
    fields["set_aside"] = tuple(
        SetAside(record, sample, column, np.nan if value is None else value)
        for record, sample, column, value in saved.set_aside
    )
    if unknown := {each.column for each in fields["set_aside"]} - {*system.input_names, *system.output_names}:
        raise ValueError(f"set_aside names {min(unknown)!r}, which is no column of the model")
    return Training(**fields)
