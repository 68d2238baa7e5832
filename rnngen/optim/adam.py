"""Adam (Kingma and Ba), on the objective's mini-batches if it has any."""

from collections.abc import Iterator
from math import inf

import numpy as np

from rnngen.errors import OptionError
from rnngen.optim import options
from rnngen.optim.objective import Array, Differentiable, offers, require
from rnngen.optim.problem import BoundedProblem, OutOfTime
from rnngen.optim.run import ROUNDING, Reason, Run

_MINIBATCH_STEPS = 20


def adam(
    problem: BoundedProblem,
    run: Run,
    *,
    rate: float = 1e-2,
    decay: float = 0.0,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    steps: int | None = None,
    batch_size: int | None = None,
    window: int | None = None,
    warmup: int | None = None,
    seed: int = 0,
) -> Reason:
    """An iteration is `steps` updates, then one evaluation of the whole objective."""
    rate = first_rate = options.number("rate", rate)
    decay = options.number("decay", decay, zero=True)
    beta1 = options.number("beta1", beta1, zero=True, below=1)
    beta2 = options.number("beta2", beta2, zero=True, below=1)
    epsilon = options.number("epsilon", epsilon)
    batches = _minibatches(problem.objective, seed, batch_size=batch_size, window=window, warmup=warmup)
    if steps is None:
        steps = 1 if batches is None else _MINIBATCH_STEPS
    steps = options.count("steps", steps)

    x, _, gradient = run.start(with_gradient=batches is None)
    mean: Array = np.zeros(x.size)
    square: Array = np.zeros(x.size)
    updates = 0
    while rate > ROUNDING * first_rate:
        trial, trial_gradient, value = x, gradient, 0.0
        for _ in range(steps):
            if batches is not None:
                if (batch := next(batches, None)) is None:
                    raise OptionError("the objective's minibatches() ended, but must be endless")
                try:
                    value, trial_gradient = problem.value_and_grad(trial, batch)
                except OutOfTime:
                    if trial is x:
                        raise
                    break  # The updates so far may have taken most of the time, so they are still judged.
                if value == inf:
                    break
            step = rate / (1 + decay * updates)
            updates += 1
            mean = beta1 * mean + (1 - beta1) * trial_gradient
            square = beta2 * square + (1 - beta2) * trial_gradient * trial_gradient
            spread = np.sqrt(square / (1 - beta2**updates)) + epsilon
            trial = problem.clip(trial - step / (1 - beta1**updates) * mean / spread)
            if batches is None:
                value, trial_gradient = problem.value_and_grad(trial)
                if value == inf:
                    break
        if batches is not None and value < inf:
            value = problem.value(trial, even_late=True)

        if value == inf:
            # The moments led here, or hold an exploded gradient: forget them.
            rate, updates, mean, square = rate / 2, 0, np.zeros(x.size), np.zeros(x.size)
            run.reject()
        elif batches is None:
            x, gradient = trial, trial_gradient
            run.moved(x, value, gradient)
        else:
            x = trial
            run.accept(x, value, inf)  # A mini-batch's gradient says nothing about convergence.
    return Reason.NON_FINITE


def _minibatches(
    objective: Differentiable, seed: int, **shape: int | None
) -> Iterator[Differentiable] | None:
    rng = np.random.default_rng(options.count("seed", seed, least=0))
    given = {
        name: options.count(name, value, least=0 if name == "warmup" else 1)
        for name, value in shape.items()
        if value is not None
    }
    if not given and not offers(objective, "minibatches"):
        return None
    source = require(objective, "minibatches", f"leave out {', '.join(given)} to train on the whole of it")
    batches: Iterator[Differentiable] = iter(source(rng, **given))
    return batches
