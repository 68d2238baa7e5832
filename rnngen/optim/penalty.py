"""L2 and smoothed L1 regularisation of an objective, in a form that every method can minimise."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnngen.errors import OptionError
from rnngen.optim import options
from rnngen.optim.objective import (
    Array,
    Differentiable,
    holding_fixed,
    matrix_entries,
    normal_matrix_of,
    offers,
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
        self.objective = objective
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
        return self._total(self._offset(w))

    def value(self, w: Array) -> float:
        return float(self.objective.value(w)) + self.penalty(w)

    def value_and_grad(self, w: Array) -> tuple[float, Array]:
        value, gradient = self.objective.value_and_grad(w)
        offset = self._offset(w)
        total = gradient + self._curvature(offset, exact=False) * offset
        # The gradient's dtype tells the methods how precise the value is.
        precision = np.result_type(np.asarray(gradient), np.float32)
        return float(value) + self._total(offset), total.astype(precision, copy=False)

    @property
    def hvp(self) -> Callable[[Array, Array], Array] | None:
        return self._product("hvp", exact=True)

    @property
    def gnvp(self) -> Callable[[Array, Array], Array] | None:
        return self._product("gnvp", exact=False)

    @property
    def normal_matrix(self) -> Callable[[Array], Array] | None:
        if (build := normal_matrix_of(self.objective)) is None:
            return None

        def matrix(w: Array) -> Array:
            total = build(w).copy()
            curvature = np.broadcast_to(self._curvature(self._offset(w), exact=False), len(w))
            total.flat[:: len(total) + 1] += curvature[matrix_entries(self, total, len(w))]
            return total

        return matrix

    @property
    def crossed_gradient(self) -> Callable[[Array, Array], Array] | None:
        if (crossed := getattr(self.objective, "crossed_gradient", None)) is None:
            return None

        def gradient(w: Array, trial: Array) -> Array:
            slope = self._curvature(self._offset(w), exact=False) * self._offset(trial)
            return np.asarray(crossed(w, trial) + slope)

        return gradient

    @property
    def minibatches(self) -> Callable[..., Iterator[Differentiable]] | None:
        if (source := getattr(self.objective, "minibatches", None)) is None:
            return None

        def penalized(rng: np.random.Generator, **shape: Any) -> Iterator[Differentiable]:
            for batch in source(rng, **shape):
                twin = copy(self)
                twin.objective = batch
                yield twin

        return penalized

    def _product(self, name: str, *, exact: bool) -> Callable[[Array, Array], Array] | None:
        if not offers(self.objective, name):
            return None
        multiply = getattr(self.objective, name)
        return lambda w, v: multiply(w, v) + self._curvature(self._offset(w), exact=exact) * v

    def _total(self, offset: Array) -> float:
        total = 0.5 * offset.dot(self._l2 * offset)
        if self._has_l1:
            total += (self._l1 * (np.hypot(offset, self._smoothing) - self._smoothing)).sum()
        return float(total)

    def _curvature(self, offset: Array, *, exact: bool) -> Array:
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
