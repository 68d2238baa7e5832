"""Log barriers on the poles, which keep the linear part of a model stable while it trains.

A spare state is tempted to imitate a drift with a slow or growing mode, which ruins a longer simulation.
Two barriers -log(1 - |pole / radius|^2) prevent that. A strong one makes the data pay for each slow pole,
but lies far enough outside the unit circle to spare a true integrator. A weak one forbids growth.
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from math import inf
from typing import Any

import numpy as np

from rnngen.fitting.affine import AffineForm
from rnngen.optim.objective import Sketch, matrix_entries, sketch_of
from rnngen.runtime.arrays import Array

# Each barrier's weight, in units of the noise's variance, and the growth over one record at its wall.
_WEIGHTS, _GROWTHS = np.array([4.0, 0.25]), np.array([2.0, 0.01])
_SHORTEST_RECORD = 200


class PoleBarrier:
    def __init__(self, objective: Any, form: AffineForm, noise: float, record_length: int) -> None:
        self.objective = objective
        self.lower, self.upper, self.fixed = objective.lower, objective.upper, objective.fixed
        self.crossed_gradient = objective.crossed_gradient and self._crossed_gradient
        self._form, self._weights = form, noise * _WEIGHTS
        self._squared_radii = (1 + _GROWTHS[:, None] / max(record_length, _SHORTEST_RECORD)) ** 2
        self._last: tuple[bytes, Array] = b"", np.empty(0)

    def penalty(self, x: Array) -> float:
        matrix = self._transition(x)
        if not np.isfinite(matrix).all():
            return inf
        gaps = 1 - np.abs(np.linalg.eigvals(matrix)) ** 2 / self._squared_radii
        return -float(self._weights @ np.log(gaps).sum(axis=1)) if gaps.min() > 0 else inf

    def value(self, x: Array) -> float:
        penalty = self.penalty(x)
        return penalty if penalty == inf else penalty + float(self.objective.value(x))

    def value_and_grad(self, x: Array) -> tuple[float, Array]:
        if (penalty := self.penalty(x)) == inf:
            return inf, np.zeros(len(x))
        value, gradient = self.objective.value_and_grad(x)
        return value + penalty, (gradient + self._weights @ self._slopes(x)).astype(gradient.dtype)

    def hvp(self, x: Array, v: Array) -> Array:
        return np.asarray(self.objective.hvp(x, v) + self._curved(x, v))

    def gnvp(self, x: Array, v: Array) -> Array:
        return np.asarray(self.objective.gnvp(x, v) + self._curved(x, v))

    def sketch(self, x: Array, rng: np.random.Generator) -> Sketch | None:
        if sketch := sketch_of(self.objective, x, rng):
            slopes = self._slopes(x)[:, sketch.entries]
            sketch.matrix[:] += (slopes.T * self._weights) @ slopes
        return sketch

    def normal_matrix(self, x: Array) -> Array:
        matrix = self.objective.normal_matrix(x)
        slopes = self._slopes(x)[:, matrix_entries(self, matrix, len(x))]
        return np.asarray(matrix + (slopes.T * self._weights) @ slopes)

    def minibatches(self, rng: np.random.Generator) -> Iterator[PoleBarrier]:
        for batch in self.objective.minibatches(rng):
            twin = copy(self)
            twin.objective = batch
            yield twin

    def _crossed_gradient(self, x: Array, trial: Array) -> Array:
        own = self._weights @ self._slopes(x) + self._curved(x, trial - x)
        return np.asarray(self.objective.crossed_gradient(x, trial) + own)

    def _curved(self, x: Array, v: Array) -> Array:
        """Near its wall, a logarithm's curvature is its slope squared."""
        slopes = self._slopes(x)
        return np.asarray((self._weights * (slopes @ v)) @ slopes)

    def _transition(self, x: Array) -> Array:
        n = self._form.n_state
        return self._form.read(x)[:n, :n]

    def _slopes(self, x: Array) -> Array:
        """Each barrier's gradient."""
        if self._last[0] != x.tobytes():
            form, n = self._form, self._form.n_state
            poles, modes = np.linalg.eig(self._transition(x))
            pulls = 2 * poles.conj() / (self._squared_radii - np.abs(poles) ** 2)
            by_entry = np.zeros((2, *form.origin.shape))
            by_entry[:, :n, :n] = ((modes * pulls[:, None]) @ np.linalg.pinv(modes)).real.swapaxes(1, 2)
            self._last = x.tobytes(), np.array([form.pulled_back(each, len(x)) for each in by_entry])
        return self._last[1]
