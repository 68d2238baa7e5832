"""What the harness and the workers share: a case, its numbers, and a player's ways to compute it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

KERNELS = ("forward", "gradient", "hvp", "gnvp", "jacobian", "simulate")

# A timed function of i, the row of `weights` (or of `directions`, for a product) to use.
Call = Callable[[int], Any]


def width_name(sizes: Collection[str]) -> str:
    """The size that counts as a cell's units: a linear model's states, or a filter's length."""
    return next(name for name in ("nh", "nx", "lags") if name in sizes)


@dataclass(frozen=True)
class Case:
    cell: str
    sizes: dict[str, int]
    steps: int
    batch: int
    dtype: str

    @property
    def units(self) -> int:
        return self.sizes[width_name(self.sizes)]

    def __str__(self) -> str:
        """The text that `--case` takes."""
        sizes = " ".join(f"{name}={size}" for name, size in self.sizes.items())
        return f"{self.cell} {sizes} steps={self.steps} batch={self.batch} {self.dtype}"


@dataclass(frozen=True)
class Problem:
    """`u` and `y` are (batch, steps, columns). Products are taken at `weights[0]`."""

    case: Case
    spec: str
    shapes: dict[str, tuple[int, ...]]
    u: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    directions: np.ndarray

    @property
    def n_weights(self) -> int:
        return self.weights.shape[1]


@dataclass(frozen=True)
class Offer:
    """One form of one kernel.

    `build` compiles it. It gives a function that does what precedes a burst of calls, such as taking the
    gradient before products, and returns the call to time. `skip` says why the form is never the fastest
    here. `result` lays a call's result out as rnngen does.
    """

    kernel: str
    form: str
    build: Callable[[], Callable[[], Call]]
    skip: str | None = None
    result: Callable[[Any], Any] = lambda result: result
