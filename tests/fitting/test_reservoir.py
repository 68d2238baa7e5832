"""`fit` on the read-out of a large fixed reservoir."""

import numpy as np

import rnngen
from rnngen import spec as specs

RESERVOIR = """
name = "esn"
[inputs]
u = 1
[outputs]
y = 1
[states]
h = 320
[parameters]
W = { shape = [320, 320], init = { uniform = 0.05 }, fixed = true }
B = { shape = [320, 1], init = { uniform = 1 }, fixed = true }
C = { shape = [1, 320], init = 0 }
d = [1]
[equations]
h = "tanh(W @ h(k-1) + B @ u)"
y = "C @ h + d"
"""


def plant(seed):
    u = np.random.default_rng(seed).normal(size=400)
    return u[:, None], np.tanh(np.convolve(u, [0.5, 0.3, 0.2])[:400, None])


def test_lm_trains_the_read_out_and_leaves_the_rest():
    net = rnngen.compile(specs.parse(RESERVOIR, "esn"))
    model = rnngen.fit(net, *plant(0), method="lm", starts=1, max_iter=20, threads=1)
    u, y = plant(1)
    assert np.std((model.predict(u) - y)[10:]) < 0.15 * y.std()
    assert np.array_equal(model.parameters["W"], net.unpack(net.init(0))["W"])
    assert not model.state.any()


def test_an_initial_state_is_trained_only_if_the_record_can_decide_it():
    options = {"starts": 1, "max_iter": 20, "threads": 1}
    large = rnngen.fit(specs.parse(RESERVOIR, "esn"), *plant(0), **options)
    assert large.training.method == "lbfgs" and not large.state.any()
    assert rnngen.fit("grnn", *plant(0), method="lbfgs", **options).state.any()
