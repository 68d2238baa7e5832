"""Random data for a network, and comparisons of its kernels with the oracle."""

import numpy as np

from rnngen.check import TOLERANCE


def draw(net, lengths, seed=0):
    """Weights, a direction, and lists of inputs and targets, all in the network's precision."""
    rng = np.random.default_rng(seed)
    w = net.init(seed) + rng.uniform(-0.1, 0.1, net.n_weights)
    u, y = (
        [rng.uniform(-1, 1, (steps, width)).astype(net.dtype) for steps in lengths]
        for width in (net.spec.n_inputs, net.spec.n_outputs)
    )
    return w.astype(net.dtype), rng.normal(size=net.n_weights).astype(net.dtype), u, y


def assert_close(net, name, actual, expected):
    assert np.shape(actual) == np.shape(expected), name
    assert np.isfinite(expected).all(), name
    bound = TOLERANCE[net.dtype.name] * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, err_msg=name)


def assert_objective_matches(net, objective, w, v, expected):
    assert_close(net, "value", objective.value(w), expected.value)
    value, gradient = objective.value_and_grad(w)
    assert_close(net, "value with the gradient", value, expected.value)
    assert_close(net, "gradient", gradient, expected.gradient)
    assert_close(net, "hvp", objective.hvp(w, v), expected.hvp)
    assert_close(net, "gnvp", objective.gnvp(w, v), expected.gnvp)
    assert_close(net, "jacobian", objective.jacobian(w), expected.jacobian)
