"""Tells a minimum from a wrong gradient, a plateau or a stall, by probing around the end of a run.

Every fault rests on a lower value that was found, so a global minimum passes whatever its shape.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import pairwise
from math import inf, sqrt
from time import perf_counter
from typing import NamedTuple

import numpy as np

from rnngen.errors import DataError
from rnngen.optim.lbfgs import lbfgs
from rnngen.optim.objective import Array
from rnngen.optim.problem import BoundedProblem
from rnngen.optim.run import Reason, Run, Stop

# Steps along a line grow by this factor, up to this many times an entry's size.
_GROWTH, _FARTHEST = 2, 100
# A point that is nearer than this share of its size to a lower one is as good as that.
_NEAR = 1e-3
# Entries move in groups. Those on a bound need more, since one that is rightly held hides its whole group.
_FREE_GROUPS, _HELD_GROUPS = 4, 32
# A change of the value is measurable from this many roundings on.
_ROUNDINGS = 30
# Decreases are in proportion to their steps within this share. A right slope is theirs within this factor.
_LINEARITY, _AGREEMENT = 0.2, 1.5
# Past a plateau's edge, the value falls this many times more than the gradient predicted.
_PLATEAU_GAIN = 10
# An entry is flat if, near the point, doubling it is predicted to change the value by less than this share.
_FLAT, _NUDGE, _NUDGES = 1e-4, 1e-2, 2
# A flat entry is saturated if its slope is this many times steeper at small weights: far over 1 / _NUDGE.
_SATURATION_RATIO = 1e4
# A point is steep if its slopes are over this share of those close by.
_STEEP = 0.03
# Weights of this size leave the usual units in their linear range.
_SMALL = 0.3
_ESCAPE_ITERATIONS = 100
# A larger ftol is the caller's wish to stop while the value still falls.
_STRICT_FTOL = 1e-12
# A probe may leave the domain of an objective that the run itself never left.
_DOMAIN_ERRORS = (ArithmeticError, ValueError)


def diagnose_stop(problem: BoundedProblem, run: Run, reason: Reason, ftol: float) -> Reason:
    """The reason why the run stopped, or the fault behind it."""
    value, x = run.best
    converged = reason in (Reason.GTOL, Reason.FTOL, Reason.PRECISION)
    # A method that takes every step never stalls: a wrong gradient leads it away from its best point.
    astray = reason in (Reason.MAX_ITER, Reason.NON_FINITE) and (
        2 * run.history.index(value) < len(run.history) - 1
    )
    if not (x.size and (converged or astray)):
        return reason
    neighbourhood = _Neighbourhood(problem, x)
    if neighbourhood.gradient_is_wrong():
        return Reason.WRONG_GRADIENT
    if not converged:
        return reason
    if neighbourhood.is_plateau():
        return Reason.PLATEAU
    requested = reason is Reason.GTOL or (reason is Reason.FTOL and ftol > _STRICT_FTOL)
    if requested and run.history[-1] - value <= ftol * abs(value):
        return reason
    return Reason.STALLED if neighbourhood.slopes_down() or neighbourhood.is_rugged() else reason


class _Decrease(NamedTuple):
    step: Array
    amount: float


class _Neighbourhood:
    """The objective around x, within the bounds."""

    def __init__(self, problem: BoundedProblem, x: Array) -> None:
        self._problem, self._x = problem, x
        self._gradient = problem.value_and_grad(x)[1]
        self._value, self._rounding = problem.value(x), problem.rounding
        self._significant = self._rounding ** (1 / 3) * abs(self._value)
        # An entry may end near zero by chance. Its start then tells its unit.
        start = np.abs(problem.start)
        self._sizes = np.maximum(np.abs(x), np.where(start > 0, np.minimum(start, 1), 1))
        self._small = problem.clip(np.clip(x, -_SMALL, _SMALL))
        self._random = np.random.default_rng(0)

    def gradient_is_wrong(self) -> bool:
        """Whether the value falls along a straight line, at another slope than the gradient's."""
        for decreases in self._lines:
            first = decreases[:3]
            ratios = [far.amount / near.amount / _GROWTH for near, far in pairwise(first)]
            if len(first) == 3 and all(abs(ratio - 1) < _LINEARITY for ratio in ratios):
                # The slope is taken within the stretch, since x itself may sit on a kink.
                step, amount = first[1]
                predicted = -self._gradient_at(self._x + step).dot(step)
                if predicted < amount / _AGREEMENT or predicted > amount * _AGREEMENT:
                    return True
        return False

    def slopes_down(self) -> bool:
        """Whether a long step lowers the value much."""
        return any(self._distant_decreases())

    def is_rugged(self) -> bool:
        """Whether it is steep here, as large weights make a chaotic network, and far lower at small ones."""
        slopes, sizes = np.abs(self._problem.downhill(self._x, self._gradient)), np.abs(self._x)
        gain = abs(self._value) / 2
        return bool(
            slopes.dot(sizes) > _STEEP * self._slopes_nearby.dot(sizes)
            and gain > self._negligible([self._small])
            and self._descends(self._small, self._value - gain)
        )

    def is_plateau(self) -> bool:
        """Whether it is flat here, and lower past the edge or with the saturated entries made small."""
        if any(
            amount > _PLATEAU_GAIN * abs(self._gradient.dot(step))
            for step, amount in self._distant_decreases()
        ):
            return True
        x, slopes = self._x, self._slopes_nearby
        flat = (x != 0) & (slopes * np.abs(x) <= _FLAT * abs(self._value))
        if not flat.any():
            return False
        # Zero serves in any units, but leaves a deep network without a gradient.
        starts = [self._problem.clip(np.where(flat, 0.0, x)), self._small]
        unsaturated = np.fmax(*(np.abs(self._gradient_at(start)) for start in starts))
        if not (
            flat & (unsaturated > _SATURATION_RATIO * slopes) & (unsaturated * np.abs(x) > self._significant)
        ).any():
            return False
        target = self._value - max(self._significant, self._negligible(starts))
        return target < self._value and any(self._descends(start, target) for start in starts)

    def _negligible(self, starts: list[Array]) -> float:
        """A gain that is nothing beside the values at these points, even if it is much of a tiny value."""
        return sqrt(self._rounding) * min(abs(self._value_at(start) - self._value) for start in starts)

    def _descends(self, start: Array, target: float) -> bool:
        """Whether a short run from `start` reaches the target."""
        problem = copy(self._problem)
        problem.start = start
        seconds = problem.deadline - perf_counter()
        run = Run(problem, max_iter=_ESCAPE_ITERATIONS, time_limit=seconds, target=target)
        with suppress(Stop, DataError, *_DOMAIN_ERRORS):
            lbfgs(problem, run)
        return run.best[0] <= target

    def _distant_decreases(self) -> Iterator[_Decrease]:
        near = _NEAR * self._sizes.max()
        for decreases in self._lines:
            yield from (f for f in decreases if f.amount > self._significant and np.abs(f.step).max() >= near)

    @cached_property
    def _slopes_nearby(self) -> Array:
        """How steep each entry is close by. At x itself, a minimum is as level as a plateau."""
        nudged = self._x * self._random.uniform(1, 1 + _NUDGE, (_NUDGES, self._x.size))
        return np.asarray(np.abs([self._gradient_at(point) for point in nudged]).max(axis=0))

    @cached_property
    def _lines(self) -> list[list[_Decrease]]:
        return [self._decreases_along(direction) for direction in self._directions()]

    def _directions(self) -> Iterator[Array]:
        x, sizes, box = self._x, self._sizes, self._problem.box
        inward = np.zeros(x.size) if box is None else (x <= box.lower) * 1.0 - (x >= box.upper)
        free = inward == 0
        if (slope := self._gradient * free).any():
            slope = slope / np.abs(slope).max() * sizes
            yield from (-slope, slope)
        spread = sizes * self._random.uniform(0.5, 1, x.size) * self._random.choice([-1, 1], x.size)
        for direction in _in_groups(spread * free, _FREE_GROUPS):
            yield from (direction, -direction)
        yield from _in_groups(sizes * inward, _HELD_GROUPS)

    def _decreases_along(self, direction: Array) -> list[_Decrease]:
        """The measurable decreases at ever longer steps, until the value rises."""
        noise = _ROUNDINGS * self._rounding * abs(self._value)
        decreases, deepest, length = [], 0.0, sqrt(self._rounding)
        while length <= _FARTHEST:
            point = self._problem.clip(self._x + length * direction)
            amount = self._value - self._value_at(point)
            if not amount >= deepest - noise:
                break
            if amount > deepest + noise:
                decreases.append(_Decrease(point - self._x, deepest := amount))
            length *= _GROWTH
        return decreases

    def _value_at(self, point: Array) -> float:
        try:
            return self._problem.value(point)
        except _DOMAIN_ERRORS:
            return inf

    def _gradient_at(self, point: Array) -> Array:
        try:
            return self._problem.value_and_grad(self._problem.clip(point))[1]
        except _DOMAIN_ERRORS:
            return np.full(point.size, np.nan)


def _in_groups(direction: Array, most: int) -> Iterator[Array]:
    """Directions that share out this one's entries."""
    entries = np.flatnonzero(direction)
    for first in range(min(entries.size, most)):
        part = np.zeros(direction.size)
        part[entries[first::most]] = direction[entries[first::most]]
        yield part
