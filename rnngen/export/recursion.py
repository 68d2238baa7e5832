"""Reference RTRL and Kalman recursions in float64, which an exported learner's self-test must match.

The oracle differentiates each step, and the updates are the textbook's. Rates that learn, a filter under a
spec's own loss, and networks too large for the oracle go to `rnngen.online` instead.
"""

from itertools import cycle

import numpy as np

from rnngen.learning.learner import Learner
from rnngen.learning.settings import Settings
from rnngen.oracle.hyperdual import HyperDual
from rnngen.oracle.interpreter import Interpreter
from rnngen.runtime.arrays import Array
from rnngen.runtime.weights import free_weights, per_weight
from rnngen.system import System

_MOST_WEIGHTS = 1500


def learned_outputs(model: System, settings: Settings, u: Array, y: Array) -> Array:
    spec, options, plan = model.spec, settings.options, settings.plan(model.spec, "float64")
    special = plan.adaptation or plan.second_order or (plan.method == "ekf" and spec.losses)
    if special or spec.n_weights > _MOST_WEIGHTS:
        learner = Learner(model.network, model.w, settings)
        learner.state = model.state
        return learner.run(u, y[: len(u)])
    free = free_weights(spec)
    lower, upper = (per_weight(spec, side)[free] for side in ("lower", "upper"))
    w, directions = model.w.copy(), np.eye(spec.n_weights)[free][:, None, None]
    state, outputs = HyperDual(model.state[None, None, None]), []
    covariance = np.diag(options["p"][free]) if settings.method == "ekf" else None
    shares = cycle(
        len(directions) * np.eye(len(directions)) if plan.covariance == "staggered" else np.ones(1)
    )

    def slopes(z: HyperDual) -> Array:
        return np.broadcast_to(0.0 if z.a is None else z.a, (len(directions), *z.x.shape[1:]))[:, 0, 0].T

    for inputs, target in zip(u, y, strict=False):
        known = ~np.isnan(target)
        with np.errstate(all="ignore"):
            interpreter = Interpreter(spec, HyperDual(w.copy()[None, None, None], directions), state)
            output, loss = interpreter.step(inputs[None], target[None], 1.0 * known[None])
            state = interpreter.carried()
            outputs.append(output.x.ravel())
            if not known.any():
                continue
            if covariance is None:
                change = -options["rate"][free] * slopes(loss)[0]
            else:
                change = np.zeros(len(directions))
                rows = zip(slopes(output), target - outputs[-1], options["r"], strict=True)
                for row, error, noise in (row for row in rows if not np.isnan(row[1])):
                    spread = covariance @ row
                    gain = spread / (row @ spread + noise)
                    change += gain * (error - row @ change)
                    covariance -= np.outer(gain, spread)
                covariance += np.diag(options["q"][free] * next(shares))
            w[free] = np.clip(w[free] + change, lower, upper)
    return np.array(outputs)
