"""One compiled network with weights and data, for the tests of the Python interface."""

import numpy as np

import rnngen

NET = rnngen.compile("grnn", sizes={"nu": 2, "ny": 3, "nh": 4, "lags": 2})
W, V = NET.init(0), NET.init(1)


def data(*shape):
    rng = np.random.default_rng(0)
    return rng.uniform(-1, 1, (*shape, 2)), rng.uniform(-1, 1, (*shape, 3))


U, Y = data(20)
