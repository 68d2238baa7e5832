"""Newton's method in a trust region, by Steihaug's truncated conjugate gradients."""

from collections.abc import Callable
from functools import partial
from math import inf, isfinite, sqrt

import numpy as np

from rnngen.optim import options
from rnngen.optim.objective import Array, Mask
from rnngen.optim.problem import BoundedProblem
from rnngen.optim.run import ROUNDING, Reason, Run


def trust_region(
    problem: BoundedProblem,
    run: Run,
    *,
    curvature: str = "exact",
    radius: float = 1.0,
    max_inner: int | None = None,
) -> Reason:
    options.choice("curvature", curvature, ("exact", "gauss-newton"))
    product = problem.product("hvp" if curvature == "exact" else "gnvp", "lbfgs needs only gradients")
    radius = options.number("radius", radius)
    most = 2 * problem.start.size if max_inner is None else options.count("max_inner", max_inner)
    box = problem.box

    x, value, gradient = run.start()
    downhill = problem.downhill(x, gradient)
    first_norm = sqrt(downhill.dot(downhill))
    while True:
        multiply = partial(product, x)
        # Solving more exactly as the gradient falls makes convergence superlinear.
        accuracy = min(0.1, sqrt(sqrt(downhill.dot(downhill)) / first_norm))
        held = None if box is None else box.blocks(x, -gradient)
        step, predicted = _steihaug(multiply, gradient, held, radius, accuracy, most)
        if box is not None and held is not None and (blocked := box.blocks(x, step)).any():
            step, predicted = _steihaug(multiply, gradient, held | blocked, radius, accuracy, most)
        hoped, length = predicted, sqrt(step.dot(step))
        trial = problem.clip(straight := x + step)
        if box is not None and (trial != straight).any():
            step = trial - x
            predicted = -float(step.dot(gradient + 0.5 * multiply(step)))

        gain = 0.0
        if predicted > 0 and problem.value(trial) < value:
            trial_value, trial_gradient = problem.value_and_grad(trial)
            gain = (value - trial_value) / predicted if trial_value < inf else 0.0
        if gain < 0.25:
            radius = min(radius, length) / 4
        elif gain > 0.75:
            radius = max(radius, 2 * length)

        if gain > 0:
            x, value, gradient = trial, trial_value, trial_gradient
            downhill = run.moved(x, value, gradient)
        else:
            run.reject()
            if not hoped > ROUNDING * abs(value):
                return run.stalled()


def _steihaug(
    multiply: Callable[[Array], Array],
    gradient: Array,
    held: Mask | None,
    radius: float,
    accuracy: float,
    most: int,
) -> tuple[Array, float]:
    """A step within the radius that leaves held entries alone, and the model's decrease along it."""
    step, decrease = np.zeros(gradient.size), 0.0
    d = r = -gradient if held is None else np.where(held, 0.0, -gradient)
    rr = float(r.dot(r))
    enough = accuracy * accuracy * rr
    for _ in range(most):
        if not rr > enough:
            break
        hd = multiply(d)
        curvature = float(d.dot(hd))
        if not isfinite(curvature):
            curvature = 0.0
        dd, sd = float(d.dot(d)), float(step.dot(d))
        room = max(radius * radius - float(step.dot(step)), 0.0)
        to_edge = (sqrt(sd * sd + dd * room) - sd) / dd
        alpha = min(rr / curvature, to_edge) if curvature > 0 else to_edge
        step += alpha * d
        decrease += alpha * (rr - 0.5 * alpha * curvature)
        if alpha == to_edge:
            break
        r = r - alpha * hd
        if held is not None:
            r[held] = 0.0
        old_rr, rr = rr, float(r.dot(r))
        d = r + (rr / old_rr) * d
    return step, decrease
