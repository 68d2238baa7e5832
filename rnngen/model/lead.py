"""Lines a causal network up with outputs that were recorded early: y[k] is the network's z[k + lead]."""

from typing import Any

import numpy as np

from rnngen.runtime.arrays import Array, Sequences
from rnngen.system import System


def causal(u: Array, y: Array, lead: int) -> tuple[Array, Array]:
    """The inputs and targets of the network's steps up to the last of y. Past its end, u is held."""
    if not (lead and len(y)):
        return u[: len(y)], y
    steps = np.arange(len(y) + lead)
    return u.take(steps, axis=0, mode="clip"), np.vstack([np.full((lead, y.shape[1]), np.nan), y])


def simulate_ahead(model: System, inputs: Sequences, starts: Array, y: Array | None) -> tuple[Any, Array]:
    """As the network's `simulate`. The last states are those after the real inputs, not the held ones."""
    network, last = model.network, starts.copy()
    outputs = np.empty((len(inputs.rows), network.n_outputs), network.dtype)
    targets = np.full(outputs.shape, np.nan) if y is None else y
    for i, (end, steps) in enumerate(zip(np.cumsum(inputs.lengths), inputs.lengths, strict=True)):
        rows = slice(end - steps, end)
        u, fed = causal(inputs.rows[rows], targets[rows], model.lead)
        real, last[i] = network.simulate(model.w, u[:steps], starts[i], True, y=fed[:steps])
        held = network.simulate(model.w, u[steps:], last[i], y=fed[steps:])
        outputs[rows] = np.vstack([real, held])[model.lead :]
    return inputs.like(outputs), last[0] if inputs.form == "one" else last
