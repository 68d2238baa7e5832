"""`fit` on the read-out of a large fixed reservoir."""

import numpy as np
import pytest

import rnngen
from rnngen import spec as specs
from rnngen.fitting.selection import StressTest

RESERVOIR = """
name = "esn"
[inputs]
u = 1
[outputs]
y = 1
[states]
h = 150
[parameters]
W = { shape = [150, 150], init = { uniform = 0.08 }, fixed = true }
B = { shape = [150, 1], init = { uniform = 1 }, fixed = true }
C = { shape = [1, 150], init = 0 }
d = [1]
[equations]
h = "tanh(W @ h(k-1) + B @ u)"
y = "C @ h + d"
"""


def plant(seed):
    u = np.random.default_rng(seed).normal(size=400)
    return u[:, None], np.tanh(np.convolve(u, [0.5, 0.3, 0.2])[:400, None])


@pytest.fixture
def probes(monkeypatch):
    """Each candidate that runs on new input."""
    seen, outputs = [], StressTest._outputs
    monkeypatch.setattr(StressTest, "_outputs", lambda test, x: seen.append(x) or outputs(test, x))
    return seen


def test_a_read_out_trains_without_running_its_reservoir_on_new_input(probes):
    net = rnngen.compile(specs.parse(RESERVOIR, "esn"))
    model = rnngen.fit(net, *plant(0), method="lm", starts=1, max_iter=20, threads=1)
    u, y = plant(1)
    assert np.std((model.predict(u) - y)[10:]) < 0.15 * y.std()
    assert np.array_equal(model.parameters["W"], net.unpack(net.init(0))["W"])
    assert not model.state.any()
    assert not probes


def test_a_read_out_that_feeds_back_still_runs_on_new_input(probes):
    spec = specs.parse(RESERVOIR.replace("B @ u", "B @ (u + 0.1 * y(k-1))"), "esn")
    rnngen.fit(spec, *plant(0), method="lm", starts=1, max_iter=2, threads=1)
    assert probes
