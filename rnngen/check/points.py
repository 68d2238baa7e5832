"""Random weights and data for a check, at the scale of each parameter and within its bounds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rnngen.oracle.hyperdual import Array
from rnngen.runtime.network import Network
from rnngen.spec.model import Parameter, Spec


@dataclass(frozen=True)
class RandomPoint:
    """Weights, a direction, and data of shape (sequences, steps, width), in the network's precision."""

    w: Array
    v: Array
    u: Array
    y: Array
    sample_weight: Array
    state: Array


def draw_point(
    net: Network, rng: np.random.Generator, count: int, steps: int, scale: float, positive: bool
) -> RandomPoint:
    spec = net.spec

    def signal(*shape: int) -> Array:
        return rng.uniform(0.1 if positive else -1, 0.9, shape)

    y = signal(count, steps, spec.n_outputs)
    missing = rng.random(y.shape) < 0.2 / spec.n_outputs
    # Whatever the draw, the first steps have both whole and missing targets.
    missing[:, :3] = False
    missing[0, 1, 0] = True
    arrays = (
        _join(_draw_parameter(parameter, rng, scale, positive) for parameter in spec.parameters),
        weight_units(spec) * rng.standard_normal(spec.n_weights),
        scale * signal(count, steps, spec.n_inputs),
        np.where(missing, np.nan, y),
        rng.uniform(0.5, 2, y.shape),
        scale * signal(count, spec.n_state),
    )
    return RandomPoint(*(array.astype(net.dtype) for array in arrays))


def weight_units(spec: Spec) -> Array:
    """Each weight's typical size. Directions are in these units, so that physical constants weigh alike."""
    return _join(np.full(p.size, _unit(p)) for p in spec.parameters)


def _spread(parameter: Parameter) -> Array:
    """How far each element is drawn from its center. Never zero, since zero weights hide whole terms."""
    center = np.abs(np.broadcast_to(parameter.center, parameter.size))
    if parameter.spread:
        return np.full(parameter.size, parameter.spread)
    size = center.max(initial=0) or 5 / math.sqrt(max((1, *parameter.shape[1:])))
    return 0.1 * np.where(center == 0, size, center)


def _unit(parameter: Parameter) -> float:
    largest = float(np.abs(np.r_[parameter.center, _spread(parameter)]).max())
    size = max(largest, parameter.lower, -parameter.upper)
    return min(size, max(-parameter.lower, parameter.upper)) or 1.0


def _draw_parameter(parameter: Parameter, rng: np.random.Generator, scale: float, positive: bool) -> Array:
    lower = max(parameter.lower, 0) if positive and parameter.upper > 0 else parameter.lower
    center = np.broadcast_to(parameter.center, parameter.size)
    # A negative center is the author's choice, such as a stable pole.
    lowest = np.where(center < 0, parameter.lower, lower)
    center = np.clip(center, lowest, parameter.upper)
    reach = scale * _spread(parameter)
    low, high = np.maximum(center - reach, lowest), np.minimum(center + reach, parameter.upper)
    return np.asarray(rng.uniform(low, high))


def _join(vectors: Iterable[Array]) -> Array:
    return np.concatenate([np.zeros(0), *vectors])
