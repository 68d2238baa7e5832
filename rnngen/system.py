"""A model as plain data, which export, the bridges and the learners work on. `Model` builds on it."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from rnngen.runtime.arrays import Array, Sequences
from rnngen.runtime.network import Network
from rnngen.spec.editing import with_delays
from rnngen.spec.model import Spec

FLOAT64 = np.dtype(np.float64)
# By the dtype's size. The loss squares a value, and the optimisers square its gradient in float64.
LARGEST = {4: 1e18, 8: 1e70}


@dataclass(frozen=True, eq=False)
class Scaling:
    """physical = offset + scale * inner, column by column, in float64."""

    offset: Array
    scale: Array

    @classmethod
    def identity(cls, width: int) -> Scaling:
        return cls(np.zeros(width), np.ones(width))

    def to_inner(self, physical: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray((physical - self.offset) / self.scale)

    def to_physical(self, inner: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(self.offset + self.scale * inner)

    def applied(self, given: Sequences, name: str, dtype: np.dtype[Any]) -> Sequences:
        """`to_inner`, refusing values that a network of this dtype could not square."""
        inner = self.to_inner(given.rows)
        rule = f"after the model's scaling, that is too large for {dtype}"
        given.require(~(np.abs(inner) > LARGEST[dtype.itemsize]), name, rule)
        return replace(given, rows=inner)


@dataclass(frozen=True, eq=False)
class StatePrior:
    """What training showed about likely states and errors, in the network's own units."""

    states: Array  # some that the training records passed through, as rows, without the dead times' lines
    noise: Array  # each output's RMS residual
    correlation: Array  # for each output: the share of a residual that carries over to the next sample


@dataclass(frozen=True, eq=False)
class Disturbance:
    """What the inputs do not explain of each output, in the network's own units.

    measured = free run + v + news, with v(k+1) = pole * v(k) + gain * news(k).
    """

    pole: Array  # from 0 to 1, which is a drift
    gain: Array  # 0 for white noise
    innovation: Array  # the standard deviation of the news


@dataclass(eq=False)
class System:
    """A network with its weights, and the scaling between it and the plant."""

    network: Network
    w: Array
    input_scaling: Scaling
    output_scaling: Scaling
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    sample_time: float | None
    state: Array
    prior: StatePrior | None
    disturbance: Disturbance | None = None
    input_range: Array | None = None  # (2, nu): the least and most of each training input, in physical units
    lead: int = 0  # samples by which the recorded outputs come before the network's, which is causal

    @property
    def spec(self) -> Spec:
        return self.network.spec

    @property
    def delays(self) -> tuple[int, ...]:
        """Each input column's dead time in samples. It is negative if the outputs were recorded early."""
        return tuple(delay - self.lead for delay in self.spec.delays)

    def fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(System)}

    def without_delays(self) -> System:
        """The same on inputs that are shifted already. Its work does not grow with the dead times."""
        spec, network = self.spec, self.network
        if any(spec.delays):
            network = Network(with_delays(spec, None), network.dtype)
        state = self.state[: network.n_state]
        return replace(System(**self.fields()), network=network, state=state, lead=0)


def with_held_input(spec: Spec, state: Array, u: Array) -> Array:
    """The flat state whose dead times are filled with the inner input u. `state` gives all before them."""
    return np.concatenate([state[: spec.n_undelayed_state], np.repeat(u, spec.delays)])
