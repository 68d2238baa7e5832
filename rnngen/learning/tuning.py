"""Measures a trained model's time constant and slopes, to which its learner's defaults are scaled."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rnngen.learning import defaults
from rnngen.learning.probe import like_training, typical_state
from rnngen.learning.settings import parameters_named, resolve_settings
from rnngen.runtime.arrays import Array
from rnngen.runtime.weights import centers, free_weights, per_parameter
from rnngen.spec.model import Spec
from rnngen.system import FLOAT64, System

_DIRECTIONS = 16
_LARGEST = 1e30  # leaves float32 room to work in


def trained_options(
    model: System, method: str, given: Mapping[str, Any], u: Array | None = None
) -> dict[str, Any]:
    """The options for `online`. `u` holds typical inputs in the network's units, if they are known."""
    model = model.without_delays()  # a dead time only puts off what the weights do
    spec = model.spec
    noise = resolve_settings(spec, FLOAT64, method, given).options.get("r", np.ones(spec.n_outputs))
    inputs, lag = like_training(model, u)
    if not spec.physical:
        return with_defaults(spec, defaults.trained(method, lag, max(_power(model, inputs), 1.0)), given)
    # Each weight has a unit of its own, so each is measured by its effect on the outputs.
    unitless = defaults.physical(method, lag, spec.n_free)
    information = _information(model, inputs, noise)
    return with_defaults(spec, {name: value / information for name, value in unitless.items()}, given)


def with_defaults(spec: Spec, usual: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """An option that is given by parameter keeps its default for the parameters that it does not name."""
    options = {**usual, **given}
    for name, default in usual.items():
        value = options[name]
        if not isinstance(value, Mapping) or "*" in value:
            continue
        if np.ndim(default):
            taken = {p.name for key in value for p in parameters_named(spec, key, name)}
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
    first = np.abs(centers(model.spec))
    # A weight that starts from zero, as an offset does, has no size of its own.
    size = np.maximum(np.abs(model.w), np.where(first > 0, first, max(np.sqrt(variance.max()), 1)))
    # Other inputs may wake a weight that these leave idle. So its own size is taken to move an output fully.
    least = min((variance / noise)[variance > 0], default=1.0) / size**2
    information: Array = np.maximum((squares / noise[:, None]).sum(axis=0), least)
    return information.clip(1 / _LARGEST, _LARGEST)


def _mean_squares(model: System, u: Array, directions: Array) -> tuple[Array, Array]:
    """Each output's variance, and the mean square of its slope along each direction of the weights."""
    eager, state = model.network.kernels.eager, typical_state(model)
    # A spec that reads its targets gets its own outputs.
    y, _ = eager().simulate(model.w, state, u)
    still = np.zeros((len(directions), len(state)))
    slopes, _ = eager(free_run=False).tangent(model.w, state, u, y, still, directions, None)
    y, slopes = (np.where(np.abs(x) < _LARGEST, x, 0) for x in (y, slopes))
    return y.var(axis=0), np.square(slopes).mean(axis=1).T
