"""The plain parts of a model besides its network and weights."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rnngen.runtime.arrays import Array, Sequences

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

    states: Array  # (count, n_state): some that the training records passed through
    noise: Array  # each output's RMS residual
    correlation: Array  # for each output: the share of a residual that carries over to the next sample


@dataclass(frozen=True, eq=False)
class Training:
    """How a model was trained.

    The histories have an entry for each iteration of the winning start, through all its stages. Each is
    sqrt(2 E / targets) for the loss E in the network's own units: for the default loss, the scaled RMSE.
    `validation_history` is NaN where there was no validation.
    """

    method: str
    reason: str
    seed: int = 0
    seconds: float = 0.0
    starts: int = 1
    l2: float = 0.0
    l1: float = 0.0
    history: Array = field(default_factory=lambda: np.empty(0), repr=False)
    validation_history: Array = field(default_factory=lambda: np.empty(0), repr=False)
    rmse: Array | None = None  # for each output, in physical units, over all the records
    validation_rmse: Array | None = None  # the same over the samples held out, before they were trained on
    standard_errors: Array | None = field(default=None, repr=False)  # for each weight; infinite if unknown
    warnings: tuple[str, ...] = ()
    # For each combination of sizes tried: those sizes, and the validation error as in the histories.
    search: tuple[tuple[dict[str, int], float], ...] = ()

    @property
    def iterations(self) -> int:
        return len(self.history)
