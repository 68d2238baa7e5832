"""The Levenberg-Marquardt method, with Nielsen's damping, Moré's scaling and geodesic acceleration.

The slope is the objective's true gradient; J^T J serves only as curvature.
"""

from contextlib import nullcontext
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from rnngen.optim import options
from rnngen.optim.curvature import Curvature, Curvatures
from rnngen.optim.objective import Array, offers, require
from rnngen.optim.problem import BoundedProblem, Box
from rnngen.optim.run import ROUNDING, Reason, Run

_LEAST_DAMPING, _MOST_DAMPING = 1e-150, 1e150
# scaling="auto" tries the other scaling once this many iterations gain less than this fraction.
_SLOW_ITERATIONS, _SLOW_GAIN = 20, 1e-3
_MOST_PINNING_PASSES = 4
# A step is bent until it gains this share of what was predicted, but at most this often.
_GOOD_GAIN, _MOST_CORRECTIONS = 0.9, 6


def levenberg_marquardt(
    problem: BoundedProblem, run: Run, *, damping: float = 1e-3, scaling: str | ArrayLike = "auto"
) -> Reason:
    first_damping = options.number("damping", damping)
    metric = np.ones(problem.start.size)
    if not isinstance(scaling, str):
        metric, scaling = problem.positive_entries("scaling", scaling), "identity"
    options.choice("scaling", scaling, ("auto", "identity", "diagonal"))
    if not offers(problem.objective, "jacobian"):
        require(problem.objective, "normal_matrix", "lm needs that or jacobian(w); lbfgs needs neither")

    x, value, gradient = run.start()
    curvatures, curvature = Curvatures(problem), None
    # Moré's scale: the largest curvature that each entry has shown.
    largest = np.zeros(x.size)
    first_top = 0.0
    growth = 2.0
    diagonal = scaling == "diagonal"
    # For scaling="auto": the other scaling's damping, and when and where it was left.
    other_damping, switched_at, stuck_at = first_damping, 0, inf
    while True:
        if curvature is None:
            if (curvature := curvatures.at(x)) is None:
                return Reason.NON_FINITE
            largest = np.maximum(largest, curvature.diagonal)
            first_top = first_top or float((largest / metric).max()) or 1.0
        shift = damping * (np.where((largest > 0) & diagonal, largest, first_top * metric))

        with curvature.threads():
            trial, image = _damped_minimum(curvature, shift, x, gradient, problem.box)
            predicted = -float((trial - x).dot(gradient + 0.5 * image))
        gain = 0.0
        if predicted > 0:
            with curvature.threads() if offers(problem.objective, "crossed_gradient") else nullcontext():
                trial, trial_value = _geodesic_acceleration(
                    problem, curvature, shift, x, trial, image, value - _GOOD_GAIN * predicted
                )
            if trial_value < value:
                trial_value, trial_gradient = problem.value_and_grad(trial)
                gain = (value - trial_value) / predicted

        if gain > 0:
            x, value, gradient, curvature = trial, trial_value, trial_gradient, None
            damping = max(damping * max(1 / 3, 1 - (2 * min(gain, 1.0) - 1) ** 3), _LEAST_DAMPING)
            growth, stuck = 2.0, False
            run.resume = {"damping": damping}
            run.moved(x, value, gradient)
        else:
            stuck = damping > _MOST_DAMPING or abs(predicted) <= ROUNDING * abs(value)
            damping *= growth
            growth *= 2
            run.reject()

        if stuck:
            if scaling != "auto" or stuck_at - value <= _SLOW_GAIN * abs(value):
                return run.stalled()
            damping, stuck_at = first_damping, value
        if scaling == "auto" and (stuck or _is_slow(run.history, switched_at)):
            diagonal, damping, other_damping = not diagonal, other_damping, damping
            growth, switched_at = 2.0, len(run.history)


def _geodesic_acceleration(
    problem: BoundedProblem,
    curvature: Curvature,
    shift: Array,
    x: Array,
    trial: Array,
    image: Array,
    enough: float,
) -> tuple[Array, float]:
    """Moves the trial back to the floor of a curved valley, and returns it with its value.

    The step is solved again, a few times, with the residuals' departure from their linear model added.
    That costs a gradient, where a new J^T J would cost dozens.
    """
    value = problem.value(trial)
    for _ in range(_MOST_CORRECTIONS):
        if not enough < value < inf or (crossed := problem.crossed_gradient(x, trial)) is None:
            break
        bent, image = _damped_minimum(curvature, shift, x, crossed - image, problem.box)
        if np.isnan(bent).any() or (bent_value := problem.value(bent)) >= value:
            break
        trial, value = bent, bent_value
    return trial, value


def _is_slow(history: list[float], since: int) -> bool:
    if len(history) - since <= _SLOW_ITERATIONS:
        return False
    return history[-1 - _SLOW_ITERATIONS] - history[-1] < _SLOW_GAIN * abs(history[-1])


def _damped_minimum(
    curvature: Curvature, shift: Array, x: Array, gradient: Array, box: Box | None
) -> tuple[Array, Array]:
    """The minimum of the damped model, and J^T J times the step to it. NaN if the model has no minimum."""
    if box is None:
        step, image = curvature.solve(shift, -gradient, np.ones(x.size, bool))
        return x + step, image

    # Pin each entry that crosses a bound to it, and solve again for the others.
    pinned = box.blocks(x, -gradient)
    trial, pinned_image = x, np.zeros(x.size)
    for _ in range(_MOST_PINNING_PASSES):
        step, image = curvature.solve(shift, -gradient - pinned_image, ~pinned)
        straight = np.where(pinned, trial, x + step)
        trial = box.clip(straight)
        crossed = (straight < box.lower) | (straight > box.upper)
        if not crossed.any():
            return trial, image + pinned_image
        pinned = pinned | crossed
        if pinned.all():
            break
        pinned_image = curvature.times(np.where(pinned, trial - x, 0.0))
    return trial, curvature.times(trial - x)
