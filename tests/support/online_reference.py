"""Online learning in NumPy, written from the equations. The oracle differentiates each step."""

import numpy as np

from rnngen.oracle.hyperdual import HyperDual
from rnngen.oracle.interpreter import Interpreter


class Recursion:
    """The derivatives of the outputs and the loss by the weights, carried on while those change."""

    def __init__(self, spec):
        self.spec, self.state = spec, np.zeros(spec.n_state)
        self.slopes = np.zeros((spec.n_state, spec.n_weights))

    def step(self, w, u, y):
        """The outputs, their Jacobian, and the gradient of this sample's loss."""

        n = len(w)
        weights = HyperDual(w[None, None, None], np.eye(n)[:, None, None])
        state = HyperDual(self.state[None, None, None], self.slopes.T[:, None, None])
        with np.errstate(all="ignore"):
            interpreter = Interpreter(self.spec, weights, state)
            outputs, loss = interpreter.step(u[None], y[None], 1.0 * ~np.isnan(y[None]))

        def slope(z):
            return (
                np.zeros((z.x.size, n))
                if z.a is None
                else np.broadcast_to(z.a, (n, *z.x.shape[1:])).reshape(n, -1).T
            )

        self.state = interpreter.carried().x[0, 0, 0]
        self.slopes = slope(interpreter.carried())
        return outputs.x.ravel(), slope(outputs), slope(loss)[0]


def learn(spec, w, u, y, update):
    """`update(error, jacobian, gradient)` gives the change of the weights. Gives the outputs and w."""
    free, lower, upper = (
        np.repeat([rule(p) for p in spec.parameters], [p.size for p in spec.parameters])
        for rule in (lambda p: not p.fixed, lambda p: p.lower, lambda p: p.upper)
    )
    recursion, outputs, w = Recursion(spec), [], np.array(w, float)
    for inputs, target in zip(u, y, strict=True):
        output, jacobian, gradient = recursion.step(w, inputs, target)
        outputs.append(output)
        known = ~np.isnan(target)
        if known.any():
            change = update(
                np.where(known, target - output, 0), jacobian * known[:, None] * free, gradient * free
            )
            w = np.clip(w + change, lower, upper)
    return np.array(outputs), w


def descent(rate):
    return lambda error, jacobian, gradient: -rate * gradient


class Kalman:
    def __init__(self, n, p, q, r):
        self.P, self.Q, self.r = np.eye(n) * p, np.eye(n) * q, r

    def __call__(self, error, H, gradient=None):
        K = self.P @ H.T @ np.linalg.inv(H @ self.P @ H.T + np.eye(len(H)) * self.r)
        self.P = self.P - K @ H @ self.P + self.Q
        return K @ error


def signals(net, steps, seed=0, gaps=True):
    """Inputs and targets between 0 and 1. With `gaps`, some targets are missing, alone or all at once."""
    random = np.random.default_rng(seed)
    u, y = random.uniform(0, 1, (steps, net.n_inputs)), random.uniform(0.1, 0.9, (steps, net.n_outputs))
    if gaps:
        y[random.random(y.shape) < 0.1] = y[5] = np.nan
    return u, y
