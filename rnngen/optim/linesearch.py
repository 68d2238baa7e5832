"""Armijo and strong Wolfe line searches, which return None if they find no lower point.

The path bends along any bound that it meets. A non-finite trial counts as too long a step.
"""

from math import inf, sqrt
from typing import NamedTuple

from rnngen.optim.objective import Array
from rnngen.optim.problem import BoundedProblem
from rnngen.optim.run import ROUNDING

_SUFFICIENT_DECREASE = 1e-4
_WOLFE_CURVATURE = 0.1  # Below 1/2, which keeps Fletcher-Reeves directions downhill.
_MOST_TRIALS = 60


class LinePoint(NamedTuple):
    """A point, and the step that reached it."""

    step: float
    x: Array
    value: float
    gradient: Array


def backtrack(problem: BoundedProblem, start: LinePoint, direction: Array, step: float) -> LinePoint | None:
    """The first of step, step/2, ... that lowers the value enough (Armijo's rule)."""
    slope = float(start.gradient.dot(direction))
    while True:
        x = problem.clip(start.x + step * direction)
        if _meets_armijo(start, x, problem.value(x)):
            value, gradient = problem.value_and_grad(x)
            if value < inf:
                return LinePoint(step, x, value, gradient)
        step /= 2
        if not ROUNDING * abs(start.value) < -slope * step < inf:
            return None


def wolfe(problem: BoundedProblem, start: LinePoint, direction: Array, step: float) -> LinePoint | None:
    """A point that meets the strong Wolfe conditions or, failing that, the lowest one found."""
    first_slope = low_slope = float(start.gradient.dot(direction))
    low = origin = start._replace(step=0.0)
    # Once `far` is finite, a minimum lies between it and `low`.
    far, far_value, far_slope = inf, inf, 0.0
    for _ in range(_MOST_TRIALS):
        x = problem.clip(start.x + step * direction)
        value, gradient = problem.value_and_grad(x)
        slope = float(gradient.dot(problem.downhill(x, -direction)))
        if value >= low.value or not _meets_armijo(start, x, value):
            far, far_value, far_slope = step, value, slope
        else:
            if slope * (far - low.step) > 0:
                far, far_value, far_slope = low.step, low.value, low_slope
            low, low_slope = LinePoint(step, x, value, gradient), slope
            if abs(slope) <= -_WOLFE_CURVATURE * first_slope:
                break
        if far == inf:
            step *= 4
            continue
        width = far - low.step
        if abs(width * first_slope) <= ROUNDING * abs(low.value) or abs(width) < 1e-3 * low.step:
            break
        step = low.step + width * _cubic_minimum(far_value - low.value, low_slope * width, far_slope * width)
    return None if low is origin else low


def _meets_armijo(start: LinePoint, x: Array, value: float) -> bool:
    expected = min(0.0, float(start.gradient.dot(x - start.x)))
    return value < start.value + _SUFFICIENT_DECREASE * expected


def _cubic_minimum(rise: float, left_slope: float, right_slope: float) -> float:
    """Where in (0, 1) the cubic with these ends is lowest, kept away from both."""
    square = 3 * rise - 2 * left_slope - right_slope
    cube = left_slope + right_slope - 2 * rise
    discriminant = square * square - 3 * cube * left_slope
    if not 0 <= discriminant < inf or (denominator := square + sqrt(discriminant)) <= 0:
        return 0.25
    return min(max(-left_slope / denominator, 0.05), 0.95)
