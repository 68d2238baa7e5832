"""`export`, which writes a model's C, its self-test and a CMake file."""

from dataclasses import replace
from typing import Any

import numpy as np

from rnngen import files
from rnngen.errors import BuildError, DataError, OptionError
from rnngen.export.drift import measure_drift
from rnngen.export.learning import Learning
from rnngen.export.names import check_name
from rnngen.export.reference import STEPS, Reference
from rnngen.export.report import Report, costs
from rnngen.export.source import MARK, Sources
from rnngen.labels import by_name
from rnngen.learning.probe import probe
from rnngen.optim import options as checked
from rnngen.runtime import arrays
from rnngen.runtime.arrays import Array
from rnngen.system import FLOAT64, System

_TEMPLATES = {".c": "model.c.j2", ".h": "model.h.j2", "_selftest.c": "selftest.c.j2", ".cmake": "cmake.j2"}
_DRIFT_STEPS, _FEWEST_DRIFT_STEPS, _DRIFT_OPERATIONS = 100_000, 1000, 10**10


def export(
    model: System,
    folder: files.PathLike,
    name: str | None = None,
    dtype: Any = None,
    *,
    jacobians: bool = False,
    learn: str | None = None,
    u: Any = None,
    drift_steps: int | None = None,
    **options: Any,
) -> Report:
    """`Model.export` describes the arguments."""
    folder = files.checked_path(folder)
    name = check_name(model.spec.name if name is None else name)
    real = (model.network.dtype if dtype is None else arrays.real_type(dtype)).name
    if options and learn is None:
        raise OptionError(
            f"export has no option {', '.join(options)}, unless it is to learn: learn='ekf' or 'rtrl'"
        )
    if drift_steps is not None:
        drift_steps = checked.count("drift_steps", drift_steps, least=0)
    for end in _TEMPLATES:
        files.require_generated(folder / f"{name}{end}", MARK, "an export")

    given = None if u is None else _typical_inputs(model, u)
    learning = None if learn is None else Learning(model, real, learn, options, given)
    sources = Sources(model, real, jacobians, learning)
    texts = sources.texts(name, _TEMPLATES, reference=Reference(sources, probe(model, STEPS, given)))
    needs = costs(sources, name)

    notes = [learning.description] if learning else []
    if model.lead:
        notes.append(f"the C cannot see ahead, so it runs {model.lead:,} samples behind the recording")
    if drift_steps is None:
        affordable = _DRIFT_OPERATIONS // max(sum(needs.operations.values()), 1)
        drift_steps = max(min(_DRIFT_STEPS, affordable), _FEWEST_DRIFT_STEPS + max((0, *model.spec.delays)))
    drift = None
    if real == "float32" and drift_steps:
        try:
            drift = measure_drift(model, model.input_scaling.to_physical(probe(model, drift_steps, given)))
        except BuildError as error:
            notes.append(f"the drift from float64 was not measured: {str(error).splitlines()[0]}")
    if drift and drift.steps < drift_steps:
        notes.append(f"on the test inputs, the model itself diverges after {drift.steps:,} steps")

    paths = {folder / file: text for file, text in texts.items()}
    files.write_together(paths)
    return replace(needs, files=tuple(paths), drift=drift, notes=tuple(notes))


def _typical_inputs(model: System, u: Any) -> Array:
    inputs = arrays.sequences(by_name(u, model.input_names, "u"), model.network.n_inputs, FLOAT64, "u")
    inputs.require(np.isfinite(inputs.rows), "u", "inputs must be finite")
    if not len(inputs.rows):
        raise DataError("u has no samples")
    return model.input_scaling.to_inner(inputs.rows)
