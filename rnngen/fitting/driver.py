"""`fit`: takes a spec and measurements; gives a trained model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from rnngen import spec as specs
from rnngen.fitting.dataset import gather
from rnngen.fitting.model import Model
from rnngen.fitting.parts import Scaling, Training
from rnngen.fitting.series import fed_with_targets, reads_targets
from rnngen.optim import Penalized, minimize
from rnngen.runtime.network import compile


def fit(
    spec: Any,
    u: Any = None,
    y: Any = None,
    *,
    data: Any = None,
    inputs: Any = None,
    outputs: Any = None,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    method: str | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    sample_time: float | None = None,
    dtype: Any = None,
    sample_weight: Any = None,
    l2: float | None = None,
    l1: float = 0.0,
    starts: int | None = None,
    validation: float | None = None,
    max_iter: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    threads: int | None = None,
) -> Model:
    """Trains a built-in or a spec file, or continues from a Model."""
    earlier = spec if isinstance(spec, Model) else None
    came = gather(u, y, data, inputs, outputs, sample_weight, earlier)
    nu, ny = came.widths
    if earlier:
        net, w, scalings = earlier.network, earlier.w, (earlier.input_scaling, earlier.output_scaling)
        raw = came.checked(net.spec)
    else:
        given: dict[str, Any] = {"nu": nu, "ny": ny}
        own = specs.load(spec, None, sample_time).sizes
        given = {k: v for k, v in given.items() if k in own} | dict(sizes or {})
        loaded = specs.load(spec, given, sample_time)
        if not nu and "nu" in own and not reads_targets(loaded):
            given["nu"] = ny
            loaded = specs.parse(fed_with_targets(specs.load(spec, given)) or "", loaded.name, given)
        net = compile(loaded, dtype=dtype or "float64")
        raw = came.checked(loaded)
        w = net.init(seed)
        scalings = (
            Scaling.identity(nu) if loaded.physical else Scaling(raw.u.mean(0), raw.u.std(0)),
            Scaling.identity(ny) if loaded.physical else Scaling(np.nanmean(raw.y, 0), np.nanstd(raw.y, 0)),
        )
    inner = raw.scaled(*scalings)
    objective = net.objective(inner.split(inner.u), inner.split(inner.y), threads=threads)
    stages = np.repeat([p.stage for p in net.spec.parameters], [p.size for p in net.spec.parameters])
    for stage in np.unique(stages):
        result = minimize(
            Penalized(objective, l2=l2 or 0.1, l1=l1), w, method or "lm", max_iter or 100, None, time_limit,
            fixed=stages > stage,
        )  # fmt: skip
        w = result.x
    history = np.sqrt(2 * result.history / inner.y.size)
    rmse = history[-1] * scalings[1].scale
    return Model(
        net,
        w,
        input_scaling=scalings[0],
        output_scaling=scalings[1],
        input_names=came.input_names,
        output_names=came.output_names,
        sample_time=sample_time or came.sample_time,
        training=Training(
            method or "lm", result.reason.value, seed, result.seconds, 1, l2 or 0.1, l1, history,
            history * np.nan, rmse,
        ),
    )  # fmt: skip
