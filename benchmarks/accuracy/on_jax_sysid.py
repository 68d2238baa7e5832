"""Trains `statespace` in jax-sysid from given weights, and records its error and its time."""

import json
import sys
from importlib.metadata import version
from pathlib import Path
from time import perf_counter

import jax.numpy as jnp
import numpy as np
from jax_sysid.models import Model

NAMES = ("A", "B", "b", "C", "D", "d", "W", "F", "G")
# Next to no penalty, since the race is for the training error.
PENALTY = 1e-12


def hidden(x, u, W):
    return jnp.tanh(W @ jnp.concatenate([x, u, jnp.ones(1)]))


def next_state(x, u, parameters):
    A, B, b, _, _, _, W, F, _ = parameters
    return A @ x + B @ u + b + F @ hidden(x, u, W)


def output(x, u, parameters):
    _, _, _, C, D, d, W, _, G = parameters
    return C @ x + D @ u + d + G @ hidden(x, u, W)


def train(problem, adam, lbfgs):
    u, y = problem["u"], problem["y"]
    model = Model(len(problem["A"]), y.shape[1], u.shape[1], state_fcn=next_state, output_fcn=output)
    model.init(params=[problem[name] for name in NAMES])
    model.loss(rho_x0=PENALTY, rho_th=PENALTY)
    model.optimization(adam_epochs=adam, lbfgs_epochs=lbfgs, iprint=-1)
    began = perf_counter()
    model.fit(y, u)
    return model, perf_counter() - began


def main():
    problem, answer, adam, lbfgs = sys.argv[1:]
    problem = dict(np.load(problem))
    # Every fit compiles anew, so a fit of one step of each kind measures what to leave out.
    train(problem, 1, 1)
    _, setup = train(problem, 1, 1)
    model, seconds = train(problem, int(adam), int(lbfgs))
    outputs, _ = model.predict(model.x0, problem["u"])
    result = {
        "scaled_rmse": float(np.sqrt(np.mean(np.square(outputs - problem["y"])))),
        "seconds": seconds - setup,
        "setup_seconds": setup,
        "versions": {name: version(name) for name in ("jax-sysid", "jax")},
    }
    Path(answer).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
