"""The default options of trackers and exported learners, which keep following a plant that changes.

Trained weights are nearly right, so their defaults are far gentler than those for learning from scratch.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rnngen.learning.settings import named, settle
from rnngen.learning.probe import like_training, typical_state
from rnngen.oracle import Problem
from rnngen.runtime.arrays import Array
from rnngen.runtime.weights import free_weights, per_parameter
from rnngen.spec.model import Spec

from rnngen.system import System

# The filter's q for a weight whose slope is near 1, and its p as a multiple of that.
_NOISE, _FIRST_NOISE = 1e-5, 100
# The filter's memory, as a share of the model's time constant. Less would shake a slow pole past 1.
_SHORTEST_MEMORY = 0.1
# Of an error, by one update of RTRL, and by all the updates within the model's time constant.
_SHARE_CORRECTED, _SHARE_IN_LAG = 0.02, 0.2
_DIRECTIONS = 16
_LARGEST = 1e30  # leaves float32 room to work in


def fresh_options(spec: Spec, method: str, given: Mapping[str, Any], scaled: bool) -> dict[str, Any]:
    """The options for `online`, for weights that have learnt nothing yet."""
    rate = max(int(free_weights(spec).sum()), 100) ** -0.5
    return with_defaults(spec, {"p": 10.0, "q": 1e-3 * scaled} if method == "ekf" else {"rate": rate}, given)


def trained_options(
    model: System, method: str, given: Mapping[str, Any], u: Array | None = None
) -> dict[str, Any]:
    """The options for `online`. `u` holds typical inputs in the network's units, if they are known."""
    spec = model.spec
    noise = settle(spec, np.dtype(np.float64), method, given).options.get("r", np.ones(spec.n_outputs))
    inputs, lag = like_training(model, u)
    # An update shows in the outputs only after the lag, so the updates within it must not overshoot.
    share = min(_SHARE_CORRECTED, _SHARE_IN_LAG / lag)
    if spec.physical:
        # Each weight has a unit of its own, so each is measured by its effect on the outputs.
        scaled = {"p": _FIRST_NOISE * _NOISE, "q": _NOISE}
        scaled = scaled if method == "ekf" else {"rate": share / free_weights(spec).sum()}
        information = _information(model, inputs, noise)
        return with_defaults(spec, {name: value / information for name, value in scaled.items()}, given)
    power = max(_power(model, inputs), 1.0)
    # The filter remembers about 1 / sqrt(q power) samples.
    most_noise = 1 / (power * (_SHORTEST_MEMORY * lag) ** 2)
    q, rate = (float(f"{x:.1g}") for x in (min(_NOISE, most_noise), share / power))
    return with_defaults(spec, {"p": _FIRST_NOISE * q, "q": q} if method == "ekf" else {"rate": rate}, given)


def with_defaults(spec: Spec, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """An option that is given by parameter keeps its default for the parameters that it does not name."""
    options = {**defaults, **given}
    for name, default in defaults.items():
        value = options[name]
        if not isinstance(value, Mapping) or "*" in value:
            continue
        if np.ndim(default):
            taken = {p.name for key in value for p in named(spec, key, name)}
            parts = zip(spec.parameters, per_parameter(spec, default), strict=True)
            rest = {p.name: x.reshape(p.shape) for p, x in parts if p.name not in taken}
            options[name] = {**rest, **value}
        else:
            options[name] = {"*": default, **value}
    return options


def _power(model: System, u: Array) -> float:
    """The mean square of the outputs' slopes, summed over the weights. Random directions estimate it."""
    free = free_weights(model.spec)
    directions = np.random.default_rng(0).choice([-1.0, 1.0], (_DIRECTIONS, len(free))) * free
    return float(_mean_squares(model, u, directions)[1].sum(axis=0).mean())


def _information(model: System, u: Array, noise: Array) -> Array:
    """What a typical sample tells of each weight: its squared slopes, over the outputs' noise variances."""
    variance, squares = _mean_squares(model, u, np.eye(len(model.w)))
    first = np.abs(np.concatenate([np.broadcast_to(p.center, p.size) for p in model.spec.parameters]))
    # A weight that starts from zero, as an offset does, has no size of its own.
    size = np.maximum(np.abs(model.w), np.where(first > 0, first, max(np.sqrt(variance.max()), 1)))
    # Other inputs may wake a weight that these leave idle. So its own size is taken to move an output fully.
    least = min((variance / noise)[variance > 0], default=1.0) / size**2
    information: Array = np.maximum((squares / noise[:, None]).sum(axis=0), least)
    return information.clip(1 / _LARGEST, _LARGEST)


def _mean_squares(model: System, u: Array, directions: Array) -> tuple[Array, Array]:
    """Each output's variance, and the mean square of its slope along each direction of the weights."""
    spec, state = model.spec, typical_state(model)
    # A spec that reads its targets gets its own outputs.
    y = Problem(spec, u, state=state).simulate(model.w).outputs
    found = Problem(spec, u, y, state=state).differentiate(model.w, np.zeros(len(model.w)), directions)
    y, slopes = (np.where(np.abs(x) < _LARGEST, x, 0) for x in (y, found.jacobian))
    return y.var(axis=0), np.square(slopes).reshape(*y.shape, -1).mean(axis=0)
