"""A model to and from its file: one JSON object, as docs/model-file.md lays down. Nothing in it is run."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from rnngen import spec as specs
from rnngen.errors import Error, FileError
from rnngen.files import PathLike, replacing
from rnngen.model import Model
from rnngen.system import Scaling, StatePrior, Training
from rnngen.labels import Placeholders, placeholders
from rnngen.runtime.arrays import Array, real_type
from rnngen.runtime.network import Network

FORMAT, VERSION = "rnngen-model", 1
MOST_BYTES = 2**28
# A short number or an empty list takes many times its bytes once it is read.
MOST_NUMBERS, MOST_MARKS = 2**24, 2**21


def save(model: Model, path: PathLike) -> None:
    spec = model.spec
    content = {
        "format": FORMAT,
        "version": VERSION,
        "name": spec.name,
        "spec": spec.source,
        "sizes": dict(spec.sizes),
        "spec_sample_time": spec.sample_time,
        "dtype": model.network.dtype.name,
        "sample_time": model.sample_time,
        "time_step": model.time_step,
        "inputs": _signals(model.input_names, model.input_scaling),
        "outputs": _signals(model.output_names, model.output_scaling),
        "weights": model.w,
        "state": model.state,
        "prior": model.prior and asdict(model.prior),
        "training": model.training and asdict(model.training),
    }
    lines = (f'"{key}": {json.dumps(_plain(value), allow_nan=False)}' for key, value in content.items())
    data = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
    if limit := _limit_passed(data):
        raise FileError(f"cannot write {path}: it would be over the limit of {limit}")
    with replacing(path) as stream:
        stream.write(data)


def load(path: PathLike) -> Model:
    """The model that `Model.save` wrote."""
    content = _read(path)
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise FileError(f"{path} is in format {version}, but this rnngen reads up to {VERSION}: upgrade it")
    try:
        if version != VERSION:
            raise ValueError("it has no valid version")
        return _model(content)
    except (Error, ValueError, OverflowError) as error:
        raise FileError(f"{path} is damaged: {error}") from error


def _signals(names: tuple[str, ...], scaling: Scaling) -> dict[str, Any]:
    return {"names": names, "named": not isinstance(names, Placeholders), **asdict(scaling)}


def _names(table: dict[str, Any], letter: str) -> Sequence[str]:
    names: list[str] = _entry(table, "names", list)
    usual = placeholders(letter, len(names))
    return usual if not table.get("named") and tuple(names) == usual else names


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


def _read(path: PathLike) -> dict[str, Any]:
    try:
        with open(str(path), "rb") as stream:
            data = stream.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if limit := _limit_passed(data):
        raise FileError(f"{path} is over the limit of {limit} for a model file")
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() in data:
            raise FileError(f"{path} is damaged or cut short: {error}") from error
        content = None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise FileError(f"{path} is not an rnngen model file, such as `rnngen fit` and `Model.save` write")
    return content


def _model(content: dict[str, Any]) -> Model:
    spec = specs.parse(
        _entry(content, "spec", str),
        f"{_entry(content, 'name', str)}.toml",
        _entry(content, "sizes", dict),
        _entry(content, "spec_sample_time", float | int | None),
    )
    inputs, outputs = (_entry(content, key, dict) for key in ("inputs", "outputs"))
    prior, training = (_entry(content, key, dict | None) for key in ("prior", "training"))
    return Model(
        Network(spec, real_type(_entry(content, "dtype", str))),
        _numbers(content, "weights"),
        input_scaling=Scaling(_numbers(inputs, "offset"), _numbers(inputs, "scale")),
        output_scaling=Scaling(_numbers(outputs, "offset"), _numbers(outputs, "scale")),
        input_names=_names(inputs, "u"),
        output_names=_names(outputs, "y"),
        sample_time=_entry(content, "sample_time", float | int | None),
        time_step=_entry(content, "time_step", float | int | None),
        state=_numbers(content, "state"),
        prior=_prior(prior) if prior else None,
        training=_training(training, spec) if training else None,
    )


def _prior(table: dict[str, Any]) -> StatePrior:
    prior = StatePrior(*(_numbers(table, key) for key in ("states", "noise", "correlation")))
    # Estimating a state squares them.
    if np.abs(prior.states).max(initial=0) > 1e150:
        raise ValueError("the prior's states are too large")
    return prior


def _training(table: dict[str, Any], spec: specs.Spec) -> Training:
    def vector(key: str, size: int, blank: float = np.nan) -> Array | None:
        if table.get(key) is None:
            return None
        values = _numbers(table, key)
        if values.shape != (size,):
            raise ValueError(f"{key} must hold {size} numbers")
        return np.where(np.isnan(values), blank, values)

    search = []
    for trial in _entry(table, "search", list):
        match trial:
            case [dict(sizes), float() | int() | None as error]:
                search.append((sizes, np.inf if error is None else float(error)))
            case _:
                raise ValueError("search must hold pairs of sizes and an error")
    return Training(
        method=_entry(table, "method", str),
        reason=_entry(table, "reason", str),
        seed=_entry(table, "seed", int),
        seconds=float(_entry(table, "seconds", float | int)),
        starts=_entry(table, "starts", int),
        l2=float(_entry(table, "l2", float | int)),
        l1=float(_entry(table, "l1", float | int)),
        history=_numbers(table, "history").ravel(),
        validation_history=_numbers(table, "validation_history").ravel(),
        rmse=vector("rmse", spec.n_outputs),
        validation_rmse=vector("validation_rmse", spec.n_outputs),
        standard_errors=vector("standard_errors", spec.n_weights, np.inf),
        warnings=tuple(map(str, _entry(table, "warnings", list))),
        search=tuple(search),
    )


def _entry(table: dict[str, Any], key: str, kind: Any) -> Any:
    if not isinstance(table.get(key), kind):
        raise ValueError(f"{key} is {'of the wrong type' if key in table else 'missing'}")
    return table.get(key)


def _numbers(table: dict[str, Any], key: str) -> Array:
    values = _entry(table, key, list)
    try:
        return np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{key} must hold numbers") from error
