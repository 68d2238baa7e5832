"""Takes a model and a learner's options; gives what the exported learner is made of and starts from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rnngen.adaptive.memory import first_values
from rnngen.adaptive.settings import settle
from rnngen.codegen.learner.plan import weight_offsets
from rnngen.codegen.learner.source import learner_context
from rnngen.export.constants import table
from rnngen.oracle import Problem
from rnngen.runtime.arrays import Array
from rnngen.runtime.weights import free_weights

if TYPE_CHECKING:
    from rnngen.fitting.model import Model

# Trained weights are nearly right, so the defaults are far gentler than those for learning from scratch.
_FIRST_VARIANCE = 1e-3
_SHARE_CORRECTED = 0.02  # of an error, by one update of RTRL
_DIRECTIONS, _STEPS = 16, 200


class Learning:
    """`u` holds typical inputs, in the network's units."""

    def __init__(self, model: Model, dtype: str, method: str, options: Mapping[str, Any], u: Array) -> None:
        spec, given = model.spec, dict(options)
        self.free = free_weights(spec)
        if method == "ekf":
            given.setdefault("p", _FIRST_VARIANCE)
        elif method == "rtrl" and "rate" not in given:
            given["rate"] = _gentle_rate(model, self.free, u)
        self.options = given
        self.settings = settle(spec, np.dtype(dtype), method, given)
        plan = self.settings.plan(spec, dtype)
        self.context = learner_context(spec, plan)
        self.bytes = sum((8 if kind == "double" else 4) * size for kind, _, size in self.context["members"])

        values = first_values(spec, self.settings, plan, self.free)
        # Some compilers take no infinity as a constant.
        largest = np.finfo(dtype).max
        values |= {side: np.clip(values[side], -largest, largest) for side in ("lower", "upper")}
        fields = [name for name in values if name in self.context["kept"]]
        # Each field of the struct, with how many elements to set. A setting that all share is stored once.
        self.counts = {name: len(values[name]) for name in fields}
        self.settings_tables = {
            name: table(f"first_{name}", values[name][: 1 if _uniform(values[name]) else None], dtype)
            for name in fields
        }
        self.tables = [table("first_weights", model.w, dtype), *self.settings_tables.values()]
        self.tables += [table("first_variances", values["p"], dtype)] if method == "ekf" else []
        offsets = weight_offsets(spec)
        self.spans = [(offsets[p.name], p.size) for p in spec.parameters if p.size]


def _uniform(values: Array) -> bool:
    return bool((values == values[0]).all())


def _gentle_rate(model: Model, free: Array, u: Array) -> float:
    """From the mean square of the outputs' slopes by the weights, which random directions estimate."""
    directions = np.random.default_rng(0).choice([-1.0, 1.0], (_DIRECTIONS, len(free))) * free
    problem = Problem(
        model.spec, u[:_STEPS], np.zeros((len(u[:_STEPS]), model.spec.n_outputs)), None, model.state
    )
    slopes = problem.differentiate(model.w, np.zeros(len(free)), directions).jacobian
    power = np.square(slopes[np.isfinite(slopes)]).sum() * model.spec.n_outputs / max(slopes.size, 1)
    return float(f"{_SHARE_CORRECTED / max(power, 1.0):.1g}")
