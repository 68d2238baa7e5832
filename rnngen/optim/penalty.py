"""L2 and smoothed L1 regularisation of an objective, in a form that every method can minimise."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnngen.errors import OptionError
from rnngen.optim import options
from rnngen.optim.objective import (
    Array,
    Differentiable,
    Sketch,
    holding_fixed,
    matrix_entries,
    normal_matrix_of,
    offers,
    sketch_of,
)


def _needs(*names: str) -> Callable[[Callable[..., Any]], Any]:
    """Makes a method None unless the wrapped objective has one of these."""
    return lambda method: property(
        lambda self: partial(method, self) if any(offers(self.objective, name) for name in names) else None
    )


class Penalized:
    """objective(w) + sum(l2 d^2 / 2 + l1 (sqrt(d^2 + smoothing^2) - smoothing)), with d = w - center.

    `l2`, `l1` and `center` are each one number or one per entry. The smoothed |d| is within
    `smoothing` of the true one. Whatever the objective lacks (`hvp`, say) is None here.
    """

    def __init__(
        self,
        objective: Differentiable,
        l2: ArrayLike = 0.0,
        l1: ArrayLike = 0.0,
        center: ArrayLike = 0.0,
        smoothing: float = 1e-4,
    ) -> None:
        self.objective: Any = objective
        self.lower = getattr(objective, "lower", None)
        self.upper = getattr(objective, "upper", None)
        self.fixed = getattr(objective, "fixed", None)
        self._l2 = options.numbers("l2", l2)
        self._l1 = options.numbers("l1", l1)
        self._center = options.numbers("center", center)
        self._smoothing = options.number("smoothing", smoothing)
        for name, weights in (("l2", self._l2), ("l1", self._l1)):
            if (weights < 0).any() or np.isinf(weights).any():
                raise OptionError(f"{name} must be finite and at least 0")
        self._has_l1 = bool(self._l1.any())
        self._checked_size = -1

    def holding_fixed(self) -> "Penalized":
        twin = copy(self)
        if self.fixed is getattr(self.objective, "fixed", None):
            twin.objective = holding_fixed(self.objective)
        return twin

    def penalty(self, w: Array) -> float:
        """The penalties alone."""
        offset = self._offset(w)
        total = 0.5 * offset.dot(self._l2 * offset)
        if self._has_l1:
            total += (self._l1 * (np.hypot(offset, self._smoothing) - self._smoothing)).sum()
        return float(total)

    def value(self, w: Array) -> float:
        return float(self.objective.value(w)) + self.penalty(w)

    def value_and_grad(self, w: Array) -> tuple[float, Array]:
        value, gradient = self.objective.value_and_grad(w)
        offset = self._offset(w)
        total = gradient + self._curvature(offset) * offset
        # The gradient's dtype tells the methods how precise the value is.
        precision = np.result_type(np.asarray(gradient), np.float32)
        return float(value) + self.penalty(w), total.astype(precision, copy=False)

    @_needs("hvp")
    def hvp(self, w: Array, v: Array) -> Any:
        return self.objective.hvp(w, v) + self._curvature(self._offset(w), exact=True) * v

    @_needs("gnvp")
    def gnvp(self, w: Array, v: Array) -> Any:
        return self.objective.gnvp(w, v) + self._curvature(self._offset(w)) * v

    @_needs("normal_matrix", "jacobian")
    def normal_matrix(self, w: Array) -> Array:
        total = normal_matrix_of(self.objective, w).copy()
        curvature = np.broadcast_to(self._curvature(self._offset(w)), len(w))
        total.flat[:: len(total) + 1] += curvature[matrix_entries(self, total, len(w))]
        return total

    def sketch(self, w: Array, rng: np.random.Generator) -> Sketch | None:
        if sketch := sketch_of(self.objective, w, rng):
            sketch.add_to_diagonal(np.broadcast_to(self._curvature(self._offset(w)), len(w)))
        return sketch

    @_needs("crossed_gradient")
    def crossed_gradient(self, w: Array, trial: Array) -> Any:
        slope = self._curvature(self._offset(w)) * self._offset(trial)
        return self.objective.crossed_gradient(w, trial) + slope

    @_needs("minibatches")
    def minibatches(self, rng: np.random.Generator, **shape: Any) -> Iterator[Differentiable]:
        for batch in self.objective.minibatches(rng, **shape):
            twin = copy(self)
            twin.objective = batch
            yield twin

    def _curvature(self, offset: Array, *, exact: bool = False) -> Array:
        """The penalties' second derivative or, if not exact, their slope over the offset.

        The latter belongs to the parabola that touches the penalty from above, so Gauss-Newton steps
        approach zero without jumping over it, as in iteratively reweighted least squares.
        """
        if not self._has_l1:
            return self._l2
        size = np.hypot(offset, self._smoothing)
        return self._l2 + self._l1 / size * ((self._smoothing / size) ** 2 if exact else 1.0)

    def _offset(self, w: Array) -> Array:
        if len(w) != self._checked_size:
            for name, given in (("l2", self._l2), ("l1", self._l1), ("center", self._center)):
                options.per_entry(name, given, len(w))
            self._checked_size = len(w)
        return w - self._center
