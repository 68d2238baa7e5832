"""The objective as a method sees it: in float64, within bounds, and without the fixed entries."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, isfinite
from time import perf_counter

import numpy as np
from numpy.typing import ArrayLike

from rnngen.errors import OptionError
from rnngen.optim import options
from rnngen.optim.objective import (
    Array,
    Differentiable,
    Mask,
    Sketch,
    holding_fixed,
    matrix_entries,
    normal_matrix_of,
    require,
    sketch_of,
)


class OutOfTime(Exception):
    """Raised in place of an evaluation that would begin after the deadline."""


@dataclass(slots=True)
class Evaluations:
    """How often the objective was called."""

    values: int = 0
    gradients: int = 0
    products: int = 0
    matrices: int = 0


@dataclass(frozen=True, slots=True)
class Box:
    lower: Array
    upper: Array

    def clip(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def blocks(self, x: Array, direction: Array) -> Mask:
        """The entries that sit on a bound and that the direction would take past it."""
        return np.where(direction < 0, x <= self.lower, (direction > 0) & (x >= self.upper))


class BoundedProblem:
    """Evaluates the objective on the free entries, counts the calls and enforces the deadline."""

    def __init__(
        self,
        objective: Differentiable,
        w: ArrayLike,
        lower: ArrayLike | None,
        upper: ArrayLike | None,
        fixed: ArrayLike | None,
    ) -> None:
        for name in ("value", "value_and_grad"):
            require(objective, name, "every method needs value(w) and value_and_grad(w)")
        start = options.numbers("w", w)
        if start.ndim != 1:
            raise OptionError("w must be a vector, not one number")
        if np.isinf(start).any():
            raise OptionError(f"w is infinite at entry {np.isinf(start).argmax()}")

        def gather(name: str, given: ArrayLike | None, default: float) -> Array:
            """The objective's constraints and the caller's both hold."""
            sources = (default, getattr(objective, name, None), given)
            return np.array([options.per_entry(name, x, start.size) for x in sources if x is not None])

        box = Box(gather("lower", lower, -inf).max(axis=0), gather("upper", upper, inf).min(axis=0))
        for entry in np.flatnonzero((box.lower > box.upper) | (box.lower == inf) | (box.upper == -inf)):
            raise OptionError(
                f"the bounds of entry {entry} leave no room: lower {box.lower[entry]:g}, "
                f"upper {box.upper[entry]:g}"
            )
        flags = gather("fixed", fixed, 0.0)
        if ((flags != 0) & (flags != 1)).any():
            raise OptionError("fixed must hold True or False for each entry of w, not indices")
        held = flags.any(axis=0)
        self._whole = np.where(held, start, box.clip(start))
        moving = ~held & (box.lower < box.upper)
        self._moving = None if moving.all() else np.flatnonzero(moving)
        box = Box(box.lower[moving], box.upper[moving])

        self.objective = holding_fixed(objective)
        self.start: Array = self._whole[moving]
        self.box = box if np.isfinite([box.lower, box.upper]).any() else None
        self.evaluations = Evaluations()
        self.deadline = inf
        self.non_finite_trials = 0
        self._answer: ArrayLike = 0.0

    @property
    def rounding(self) -> float:
        """The objective's relative precision, as its last gradient shows it."""
        return float(np.finfo(np.result_type(np.asarray(self._answer), np.float32)).eps)

    def whole(self, x: Array) -> Array:
        """The objective's vector: x with the fixed entries put back."""
        if self._moving is None:
            return x
        w = self._whole.copy()
        w[self._moving] = x
        return w

    def positive_entries(self, name: str, given: ArrayLike) -> Array:
        """The free ones of an option that has a positive number for each entry of w."""
        values = options.per_entry(name, given, self._whole.size)
        if not ((values > 0) & (values < inf)).all():
            raise OptionError(f"{name} must be finite and above 0")
        return self._free_entries(name, values)

    def clip(self, x: Array) -> Array:
        return x if self.box is None else self.box.clip(x)

    def downhill(self, x: Array, gradient: Array) -> Array:
        """The direction of steepest descent that stays within the bounds."""
        direction = -gradient
        if self.box is not None:
            direction[self.box.blocks(x, direction)] = 0.0
        return direction

    def value(self, x: Array, even_late: bool = False) -> float:
        """The value, or infinity if it is not finite, so that comparisons reject it."""
        if not even_late:
            self._check_time()
        self.evaluations.values += 1
        answer = self.objective.value(self.whole(x))
        try:
            value = float(answer)
        except (TypeError, ValueError) as error:
            raise OptionError(f"the objective's value() must return one number: {error}") from error
        if isfinite(value):
            return value
        self.non_finite_trials += 1
        return inf

    def value_and_grad(self, x: Array, minibatch: Differentiable | None = None) -> tuple[float, Array]:
        """As `value`; a gradient that is not finite also makes the value infinite."""
        self._check_time()
        self.evaluations.gradients += 1
        pair = (self.objective if minibatch is None else minibatch).value_and_grad(self.whole(x))
        try:
            value, answer = pair
            value = float(value)
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"the objective's value_and_grad() must return one number and the gradient: {error}"
            ) from error
        self._answer = answer
        gradient = self._free_entries("gradient", answer)
        if isfinite(value) and isfinite(gradient.dot(gradient)):
            return value, gradient
        self.non_finite_trials += 1
        return inf, gradient

    def product(self, name: str, advice: str) -> Callable[[Array, Array], Array]:
        """The objective's `hvp` or `gnvp`."""
        multiply = require(self.objective, name, advice)

        def product(x: Array, v: Array) -> Array:
            self._check_time()
            self.evaluations.products += 1
            if self._moving is None:
                return self._free_entries(name, multiply(x, v))
            padded = np.zeros(self._whole.size)
            padded[self._moving] = v
            return self._free_entries(name, multiply(self.whole(x), padded))

        return product

    def normal_matrix(self, x: Array) -> Array:
        """J^T J, which may be the objective's own array."""
        self._check_time()
        self.evaluations.matrices += 1
        whole = normal_matrix_of(self.objective, self.whole(x))
        entries = matrix_entries(self.objective, whole, self._whole.size)
        if self._moving is None or len(entries) == len(self._moving):
            return whole
        rows = np.searchsorted(entries, self._moving)
        return whole[np.ix_(rows, rows)]

    def sketch(self, x: Array, rng: np.random.Generator) -> Sketch | None:
        """Its entries are numbered as in x, with -1 for those that do not move."""
        self._check_time()
        if (sketch := sketch_of(self.objective, self.whole(x), rng)) is None:
            return None
        self.evaluations.matrices += 1
        if self._moving is None:
            return sketch
        places = np.full(self._whole.size, -1)
        places[self._moving] = np.arange(x.size)
        return replace(sketch, entries=places[sketch.entries], block_entries=places[sketch.block_entries])

    def crossed_gradient(self, x: Array, trial: Array) -> Array | None:
        """J(x)^T r(trial), if the objective offers it."""
        if (crossed := getattr(self.objective, "crossed_gradient", None)) is None:
            return None
        self.evaluations.gradients += 1
        return self._free_entries("crossed_gradient", crossed(self.whole(x), self.whole(trial)))

    def _check_time(self) -> None:
        if perf_counter() > self.deadline:
            raise OutOfTime

    def _free_entries(self, name: str, answer: ArrayLike) -> Array:
        # A copy, since an objective may reuse its output buffer.
        vector = np.array(answer, np.float64)
        if vector.shape != self._whole.shape:
            raise OptionError(
                f"the objective's {name} has shape {vector.shape}, but w has {self._whole.size} entries"
            )
        return vector if self._moving is None else vector[self._moving]
