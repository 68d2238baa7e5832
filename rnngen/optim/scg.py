"""Scaled conjugate gradients: Moller's method, and the hybrid of dos Santos and Von Zuben.

They differ in the next direction. The step numbers are Moller's (1993). The loop is written for few
NumPy calls, since a small compiled objective takes only tens of microseconds.
"""

from collections.abc import Callable
from functools import partial
from math import inf, isfinite, sqrt

from rnngen.optim import options
from rnngen.optim.objective import Array
from rnngen.optim.problem import BoundedProblem
from rnngen.optim.run import ROUNDING, Reason, Run

_LEAST_DAMPING, _MOST_DAMPING = 1e-15, 1e100
# Step 8 scales with the trial's error, so one exploding trial could shrink every later step to nothing.
# The next decrease is kept this many times above the objective's rounding.
_MEASURABLE = 1e3


def _scaled_cg(
    is_hybrid: bool,
    problem: BoundedProblem,
    run: Run,
    *,
    curvature: str = "exact",
    damping: float = 1e-6,
    sigma: float = 1e-4,
) -> Reason:
    curvature_along = _curvature(problem, curvature, options.number("sigma", sigma))
    damping = first_damping = options.number("damping", damping)
    box, evaluate, accept = problem.box, problem.value_and_grad, run.accept

    x, value, gradient = run.start()
    size = x.size
    # r is minus the gradient, without the entries that a bound holds.
    d = r = problem.downhill(x, gradient)
    held = None if box is None else box.blocks(x, -gradient)
    mu = rr = float(r.dot(r))
    epoch = since_restart = 0
    fresh = True
    theta = dd = 0.0
    while True:
        epoch += 1
        if fresh:  # Step 2.
            dd = float(d.dot(d))
            theta = curvature_along(x, gradient, d, dd)
            if not isfinite(theta):
                theta = 0.0
        # Steps 3 and 4 keep delta = theta + lambda |d|^2, so Moller's lambda-bar is not needed.
        delta = theta + damping * dd
        if delta <= 0:
            if theta == 0:
                return run.stalled()
            damping, delta = -2 * theta / dd, -theta
        alpha = mu / delta  # Step 5.
        trial = x + alpha * d
        predicted = hoped = 0.5 * alpha * mu
        bent = False
        if box is not None:
            straight, trial = trial, box.clip(trial)
            if bent := bool((straight != trial).any()):
                predicted = 0.5 * float(r.dot(trial - x))

        # Most trials succeed, and one call is cheaper than two. After a rejection, look before paying.
        trial_value = -inf if fresh else problem.value(trial)
        if trial_value <= value:
            trial_value, trial_gradient = evaluate(trial)
        comparison = (value - trial_value) / predicted if predicted > 0 else -1.0  # Step 6.

        if trial_value == inf:
            damping *= 4
        elif comparison >= 0.75:
            damping = max(damping / 4, _LEAST_DAMPING)
        elif comparison < 0.25:  # Step 8, with the direction that delta belongs to.
            noise = _MEASURABLE * problem.rounding * max(abs(value), hoped)
            damping += delta * min(1 - comparison, max(hoped / noise if noise else 0.0, 10.0)) / dd

        if fresh := comparison >= 0:  # Step 7.
            x, value, gradient = trial, trial_value, trial_gradient
            old_r, old_rr = r, rr
            r = -gradient
            if box is not None:
                old_held, held = held, box.blocks(x, r)
                r[held] = 0.0
                bent = bent or bool((held != old_held).any())
            rr = float(r.dot(r))
            accept(x, value, rr)
            change = rr - float(r.dot(old_r))
            if bent or (since_restart == size - 1 if is_hybrid else epoch % size == 0):
                beta = 0.0
            elif is_hybrid:  # Polak-Ribiere, capped by Fletcher-Reeves; a restart if it is negative.
                beta = 0.0 if change < 0 else (change if change <= rr else rr) / old_rr
            else:
                beta = change / mu
            if beta:
                d = r + beta * d
                mu = float(r.dot(d))
                if mu > 0 or (mu < 0 and not is_hybrid):
                    since_restart += 1
                    continue
        else:
            run.reject()
            if hoped > ROUNDING * abs(value) and damping < _MOST_DAMPING:
                continue
            if d is r:
                return run.stalled()
            damping, fresh = first_damping, True
        d, mu, since_restart = r, rr, 0


def _curvature(
    problem: BoundedProblem, kind: str, sigma: float
) -> Callable[[Array, Array, Array, float], float]:
    """The function (x, gradient, d, d.d) -> d.Hd."""

    def by_difference(x: Array, gradient: Array, d: Array, dd: float) -> float:
        h = sigma / sqrt(dd) if dd else sigma
        nearby = problem.clip(x + h * d)
        value, nearby_gradient = problem.value_and_grad(nearby)
        return float(d.dot(nearby_gradient - gradient)) / h if value < inf else inf

    if options.choice("curvature", kind, ("exact", "gauss-newton", "finite-difference")).startswith("finite"):
        return by_difference
    product = problem.product(
        "hvp" if kind == "exact" else "gnvp", 'curvature="finite-difference" needs only gradients'
    )
    return lambda x, gradient, d, dd: float(d.dot(product(x, d)))


moller = partial(_scaled_cg, False)
hybrid = partial(_scaled_cg, True)
