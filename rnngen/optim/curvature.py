"""J^T J as `lm` uses it: whole, or as exact products that a sketch preconditions."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np

from rnngen.optim.blas import one_thread
from rnngen.optim.inverses import Inverse, cholesky_inverse, sketch_inverse
from rnngen.optim.objective import Array, Mask, Sketch
from rnngen.optim.problem import BoundedProblem

_MOST_PRODUCTS = 20
# Conjugate gradients end when a direction gains less than one of these shares: of the damping term, or of all
# the gain. The first keeps noise out of the flat directions, where it would spoil a bent step.
_OF_DAMPING, _OF_GAIN = 0.1, 1e-5
# BLAS does not thread below these sizes, and gains from threads above them.
_ONE_THREAD_SIZES = range(32, 2000)


class Curvature:
    """J^T J at one point. `threads` is the context for its linear algebra."""

    diagonal: Array
    times: Callable[[Array], Array]
    threads: Callable[[], AbstractContextManager[None]]

    def __init__(self, factorise: Callable[[Array, Mask], Inverse]) -> None:
        self._factorise, self._factorised_for = factorise, b""

    def solve(self, shift: Array, right: Array, free: Mask) -> tuple[Array, Array]:
        """The step s in the free entries with (J^T J + shift) s = right there, and its image J^T J s."""
        # A bent step solves again with the same matrix.
        if (key := shift.tobytes() + free.tobytes()) != self._factorised_for:
            self._inverse, self._factorised_for = self._factorise(shift, free), key
        return self._solve(shift, right, free)

    def _solve(self, shift: Array, right: Array, free: Mask) -> tuple[Array, Array]:
        step = self._inverse(right)
        return step, self.times(step)


class WholeCurvature(Curvature):
    def __init__(self, matrix: Array) -> None:
        super().__init__(partial(cholesky_inverse, matrix))
        self.diagonal, self.times = matrix.diagonal(), matrix.dot
        self.threads = one_thread if len(matrix) in _ONE_THREAD_SIZES else nullcontext


class SketchedCurvature(Curvature):
    """Conjugate gradients that keep their directions, so that each solve starts with all earlier products."""

    def __init__(self, sketch: Sketch, times: Callable[[Array], Array], size: int) -> None:
        super().__init__(partial(sketch_inverse, sketch))
        self.diagonal, self.times, self.threads = sketch.diagonal(size), times, one_thread
        self._directions, self._images = np.empty((2, 0, size))

    def _solve(self, shift: Array, right: Array, free: Mask) -> tuple[Array, Array]:
        earlier = zip(self._directions, self._images, strict=True)
        self._directions, self._images = np.empty((2, 0, len(right)))
        for direction, image in earlier:
            if not direction[~free].any():
                overlaps = self._overlaps(direction, shift)
                self._add(direction - overlaps @ self._directions, image - overlaps @ self._images, shift)
        step, image = self._best(right)
        for _ in range(_MOST_PRODUCTS):
            direction = self._inverse(right - image - shift * step)
            direction -= self._overlaps(direction, shift) @ self._directions
            if not (np.isfinite(direction).all() and np.isfinite(product := self.times(direction)).all()):
                return step * np.nan, image * np.nan
            if not self._add(direction, product, shift):
                break
            step, image = self._best(right)
            gain = self._directions[-1].dot(right) ** 2
            if gain <= max(_OF_DAMPING * step.dot(shift * step), _OF_GAIN * step.dot(right)):
                break
        return step, image

    def _best(self, right: Array) -> tuple[Array, Array]:
        lengths = self._directions @ right
        return lengths @ self._directions, lengths @ self._images

    def _overlaps(self, direction: Array, shift: Array) -> Array:
        return np.asarray(self._images @ direction + self._directions @ (shift * direction))

    def _add(self, direction: Array, image: Array, shift: Array) -> bool:
        """Keeps the directions orthonormal under the damped matrix."""
        if not 0 < (square := direction.dot(image + shift * direction)) < np.inf:
            return False
        self._directions = np.vstack([self._directions, direction / np.sqrt(square)])
        self._images = np.vstack([self._images, image / np.sqrt(square)])
        return True


class Curvatures:
    """J^T J at each point of a run. A sketch is renewed once its products have cost as much as it did."""

    def __init__(self, problem: BoundedProblem) -> None:
        self._problem, self._rng = problem, np.random.default_rng(0)
        self._sketch: Sketch | None = None
        self._renew_at = 0.0

    def at(self, x: Array) -> Curvature | None:
        """None if it is not finite."""
        problem = self._problem
        if problem.evaluations.products >= self._renew_at:
            self._sketch = sketch = problem.sketch(x, self._rng)
            self._renew_at = problem.evaluations.products + (sketch.cost if sketch else np.inf)
        # A sketch has less range than the whole matrix, which may still be finite.
        if self._sketch and np.isfinite(self._sketch.diagonal(x.size)).all():
            return SketchedCurvature(
                self._sketch, partial(problem.product("gnvp", "a sketch needs it"), x), x.size
            )
        matrix = problem.normal_matrix(x)
        return WholeCurvature(matrix) if np.isfinite(matrix).all() else None
