"""Levenberg-Marquardt with Nielsen's damping. Takes a problem; gives its iterates to the run.

The slope is the objective's true gradient; J^T J serves only as curvature.
"""

from math import inf

import numpy as np

from rnngen.optim import options
from rnngen.optim.objective import Array
from rnngen.optim.problem import Box, Problem
from rnngen.optim.run import ROUNDING, Reason, Run

# Added to the diagonal in proportion to it: covers the rounding of a singular J^T J in any units.
_JITTER = 16 * ROUNDING
_LEAST_DAMPING, _MOST_DAMPING = 1e-150, 1e150
# scaling="auto" turns to the diagonal once this many iterations gain less than this fraction.
_SLOW_ITERATIONS, _SLOW_GAIN = 20, 1e-3
_MOST_PINNING_PASSES = 4


def levenberg_marquardt(
    problem: Problem, run: Run, *, damping: float = 1e-3, scaling: str = "auto"
) -> Reason:
    first_damping = options.number("damping", damping)
    options.choice("scaling", scaling, ("auto", "identity", "diagonal"))
    normal_matrix = problem.normal_matrix()

    x, value, gradient = run.start()
    matrix = None
    # Moré's scale: the largest curvature that each entry has shown.
    largest = np.zeros(x.size)
    metric = None
    growth = 2.0
    while True:
        if matrix is None:
            matrix = normal_matrix(x)
            if not np.isfinite(matrix).all():
                return Reason.NON_FINITE
            largest = np.maximum(largest, matrix.diagonal())
        top = float(largest.max()) or 1.0
        if scaling == "diagonal":
            metric = np.where(largest > 0, largest, top)
        elif metric is None:
            metric = np.full(x.size, top)

        trial = _damped_minimum(matrix, damping * metric, x, gradient, problem.box)
        gain, stuck = 0.0, damping > _MOST_DAMPING
        if trial is not None:
            step = trial - x
            predicted = -float(step.dot(gradient + 0.5 * matrix.dot(step)))
            stuck = stuck or abs(predicted) <= ROUNDING * abs(value)
            if predicted > 0 and problem.value(trial) < value:
                trial_value, trial_gradient = problem.value_and_grad(trial)
                gain = (value - trial_value) / predicted if trial_value < inf else 0.0

        if trial is not None and gain > 0:
            x, value, gradient, matrix = trial, trial_value, trial_gradient, None
            damping = max(damping * max(1 / 3, 1 - (2 * min(gain, 1.0) - 1) ** 3), _LEAST_DAMPING)
            growth, stuck = 2.0, False
            run.moved(x, value, gradient)
        else:
            damping *= growth
            growth *= 2
            run.reject()

        if scaling == "auto" and (stuck or _slow(run.history)):
            scaling, damping, growth = "diagonal", first_damping, 2.0
        elif stuck:
            return run.stalled()


def _slow(history: list[float]) -> bool:
    if len(history) <= _SLOW_ITERATIONS:
        return False
    return history[-1 - _SLOW_ITERATIONS] - history[-1] < _SLOW_GAIN * abs(history[-1])


def _damped_minimum(matrix: Array, shift: Array, x: Array, gradient: Array, box: Box | None) -> Array | None:
    """The minimum of the damped model, or None if its matrix is not positive definite."""
    damped = matrix.copy()
    damped.flat[:: x.size + 1] += shift + _JITTER * matrix.diagonal()
    if box is None:
        step = _solve(damped, -gradient)
        return None if step is None else x + step

    # Pin each entry that crosses a bound to it, and solve again for the others.
    pinned = box.blocks(x, -gradient)
    trial = x.copy()
    for _ in range(_MOST_PINNING_PASSES):
        free = np.flatnonzero(~pinned)
        slope = gradient + damped.dot(np.where(pinned, trial - x, 0.0))
        step = _solve(damped[np.ix_(free, free)], -slope[free])
        if step is None:
            return None
        trial[free] = x[free] + step
        straight, trial = trial, box.clip(trial)
        crossed = straight != trial
        pinned |= crossed
        if not crossed.any() or pinned.all():
            break
    return trial


def _solve(matrix: Array, right: Array) -> Array | None:
    """Solves by Cholesky's method, overwriting the matrix."""
    from scipy.linalg.lapack import dposv

    # The transpose of a symmetric matrix is the same matrix in LAPACK's order, which saves a copy.
    _, solution, failed = dposv(matrix.T, right, lower=True, overwrite_a=True)
    return None if failed or not np.isfinite(solution).all() else np.asarray(solution)
