"""SciPy's L-BFGS-B, under the stopping rules that all methods share."""

import sys

import numpy as np

from rnngen.optim import options
from rnngen.optim.objective import Array
from rnngen.optim.problem import BoundedProblem
from rnngen.optim.run import Reason, Run

# A trial that rises this many times more than it was to fall is of no use for interpolation.
_EXPLOSION = 1e8
# SciPy's workspace grows with its square.
_MOST_MEMORY = 1000


def lbfgs(problem: BoundedProblem, run: Run, *, memory: int = 20) -> Reason:
    from scipy.optimize import Bounds, minimize

    settings = {
        "maxcor": options.count("memory", memory, most=_MOST_MEMORY),
        "maxiter": sys.maxsize,
        "maxfun": sys.maxsize,
        "maxls": 50,
        "ftol": 0.0,
        "gtol": 0.0,
    }
    bounds = None if problem.box is None else Bounds(problem.box.lower, problem.box.upper)
    here = lowest = run.start()

    def evaluate(point: Array) -> tuple[float, Array]:
        nonlocal lowest
        x, value, gradient = here
        if np.array_equal(point, x):
            return value, gradient.copy()
        trial = problem.clip(point.copy())
        trial_value, trial_gradient = problem.value_and_grad(trial)
        if trial_value < lowest[1]:
            lowest = (trial, trial_value, trial_gradient)
        fall = abs(float(gradient.dot(trial - x)))
        if trial_value <= value + _EXPLOSION * fall:
            return trial_value, trial_gradient.copy()
        # SciPy's line search gives up on such a value. Show it a parabola lowest at a quarter of the step.
        return value + fall, -3 * gradient

    def report(_: object = None) -> None:
        nonlocal here
        if lowest is here:
            run.reject()
        else:
            here = lowest
            run.moved(*here)

    # SciPy returns when a line search fails. A fresh memory often gets further.
    while True:
        before = here
        minimize(
            evaluate, here[0], jac=True, method="L-BFGS-B", bounds=bounds, callback=report, options=settings
        )
        if lowest is not here:
            report()
        if here is before:
            return run.stalled()
