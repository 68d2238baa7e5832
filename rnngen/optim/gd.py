"""Gradient descent, the baseline, with Armijo backtracking or at a fixed rate."""

from math import inf, sqrt

from rnngen.optim import options
from rnngen.optim.linesearch import LinePoint, backtrack
from rnngen.optim.problem import BoundedProblem
from rnngen.optim.run import Reason, Run


def gradient_descent(problem: BoundedProblem, run: Run, *, rate: float | None = None) -> Reason:
    if rate is not None:
        return _at_fixed_rate(problem, run, options.number("rate", rate))
    here = LinePoint(0.0, *run.start())
    downhill = problem.downhill(here.x, here.gradient)
    step = 1 / sqrt(downhill.dot(downhill))
    while there := backtrack(problem, here, downhill, step):
        here, step = there, 2 * there.step
        downhill = run.moved(here.x, here.value, here.gradient)
    return run.stalled()


def _at_fixed_rate(problem: BoundedProblem, run: Run, rate: float) -> Reason:
    x, _, gradient = run.start()
    while rate > 0:
        trial = problem.clip(x - rate * gradient)
        value, trial_gradient = problem.value_and_grad(trial)
        if value == inf:
            rate /= 2
            run.reject()
        else:
            x, gradient = trial, trial_gradient
            run.moved(x, value, gradient)
    return Reason.NON_FINITE
