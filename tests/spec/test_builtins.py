"""The built-ins against their textbook equations."""

import numpy as np
import pytest
from scipy.special import expit

from rnngen.oracle import Problem
from rnngen.spec import builtin_names, load
from rnngen.spec.graph import needs_first, operands_of
from tests.support.paths import ROOT

STEPS = 7


class Trial:
    """A built-in run on random weights and data. Its parameters are read in flat order by `take`."""

    def __init__(self, name, **sizes):
        spec, rng = load(name, sizes), np.random.default_rng(1)
        self.u = rng.normal(size=(STEPS, spec.n_inputs))
        self.target = rng.normal(size=(STEPS, spec.n_outputs))
        self._weights = rng.normal(size=spec.n_weights) / 2
        self.result = Problem(spec, self.u, self.target).simulate(self._weights)

    def take(self, *shape):
        taken, self._weights = np.split(self._weights, [int(np.prod(shape))])
        return taken.reshape(shape)

    def check(self, expected):
        assert not self._weights.size
        np.testing.assert_allclose(np.reshape(self.result.outputs, (STEPS, -1)), expected, atol=1e-13)


def taps(signal, k, first, last):
    return np.array([x[k - lag] if lag <= k else 0 for x in signal.T for lag in range(first, last + 1)])


@pytest.mark.parametrize("name", builtin_names())
@pytest.mark.parametrize("nu", [0, 1])
def test_loads_with_and_without_an_input(name, nu):
    spec = load(name, {"nu": nu})
    roots = [*(equation.value for equation in spec.equations), *spec.losses.values()]
    assert all(value.size for value in needs_first(roots, operands_of))
    assert (spec.name, spec.inputs) == (name, {"u": 1} if nu else {})
    assert f"| `{name}` |" in (ROOT / "docs" / "language.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["grnn", "lrnn", "ofrnn", "frnn", "narx", "narx_teacher"])
def test_the_chapters_networks(name):
    trial = Trial(name, nu=3, ny=2, nh=4, lags=2)
    z, y = np.zeros((STEPS, 4)), np.zeros((STEPS, 2))
    fed_back = {"ofrnn": y, "narx": y, "narx_teacher": trial.target}.get(name, z)
    input_lags = 2 if name.startswith("narx") else 0
    if name == "lrnn":
        A = np.kron(np.eye(4), np.ones(2)) * trial.take(8)
    else:
        A = trial.take(4, 2 * fed_back.shape[1])
    B = trial.take(4, 3 * (input_lags + 1) + 1)
    C = np.eye(2, 5) if name == "frnn" else trial.take(2, 5)
    for k in range(STEPS):
        z[k] = np.tanh(A @ taps(fed_back, k, 1, 2) + B @ np.r_[taps(trial.u, k, 0, input_lags), 1])
        y[k] = C @ np.r_[z[k], 1]
    trial.check(y)


@pytest.mark.parametrize(("name", "gates"), [("lstm", 4), ("gru", 3)])
def test_stacked_gated_cells_in_pytorchs_layout(name, gates):
    trial = Trial(name, nu=2, ny=2, nh=3, layers=3)
    signal = trial.u
    for _ in range(3):
        w_ih, w_hh = trial.take(3 * gates, signal.shape[1]), trial.take(3 * gates, 3)
        b_ih, b_hh = trial.take(2, 3 * gates)
        h, c, layer = np.zeros(3), np.zeros(3), []
        for x in signal:
            a, b = (w_ih @ x + b_ih).reshape(gates, 3), (w_hh @ h + b_hh).reshape(gates, 3)
            if name == "lstm":
                i, f, g, o = a + b
                c = expit(f) * c + expit(i) * np.tanh(g)
                h = expit(o) * np.tanh(c)
            else:
                r, z = expit(a + b)[:2]
                h = (1 - z) * np.tanh(a[2] + r * b[2]) + z * h
            layer.append(h)
        signal = np.array(layer)
    trial.check(signal @ trial.take(2, 3).T + trial.take(2))


@pytest.mark.parametrize(
    ("name", "sizes"), [("linear", {}), ("statespace", {"nh": 4}), ("statespace", {"nh": 0})]
)
def test_state_space(name, sizes):
    trial, nh = Trial(name, nu=2, ny=2, nx=3, **sizes), sizes.get("nh", 0)
    shapes = [(3, 3), (3, 2), (3,), (2, 3), (2, 2), (2,), (nh, 6), (3, nh), (2, nh)]
    A, B, b, C, D, d, W, F, G = (trial.take(*shape) for shape in shapes)
    x, y = np.zeros(3), []
    for u in trial.u:
        h = np.tanh(W @ np.r_[x, u, 1])
        y.append(C @ x + D @ u + d + G @ h)
        x = A @ x + B @ u + b + F @ h
    trial.check(y)


@pytest.mark.parametrize("modules", [1, 4])
@pytest.mark.parametrize("nu", [0, 1])
def test_pipelined_network(modules, nu):
    trial = Trial("prnn", nu=nu, nh=3, lags=2, modules=modules, post=2)
    W, F, gain = trial.take(3, 6), trial.take(3), trial.take()
    past = trial.u if nu else np.r_[[[0]], trial.target[:-1]]
    z, first, y, loss = np.zeros((modules, 3)), np.zeros((STEPS, 1)), np.zeros((STEPS, 1)), 0
    for k in range(STEPS):
        for i in reversed(range(modules)):
            feedback = np.r_[z[min(i + 1, modules - 1), 0], z[i, 1:]]
            z[i] = expit(gain * W @ np.r_[taps(past, k, i, i + 1), 1, feedback])
            if i <= k + 1:
                loss += 0.5 * 0.9**i * ((past[k - i + 1, 0] if i else trial.target[k, 0]) - z[i, 0]) ** 2
        first[k] = z[0, 0]
        y[k] = first[k] + F @ np.r_[taps(first, k, 0, 1), 1]
    trial.check(y)
    assert trial.result.value == pytest.approx(loss + 0.5 * np.sum((y - trial.target) ** 2), rel=1e-12)


def test_parallel_modules():
    trial = Trial("parallel", nu=2, nh=2, lags=2, modules=3)
    y = np.zeros((STEPS, 3))
    for module in range(3):
        W, gain, z = trial.take(2, 7), trial.take(), np.zeros(2)
        for k in range(STEPS):
            z = np.tanh(gain * W @ np.r_[taps(trial.u, k, 0, 1), 1, z])
            y[k, module] = z[0]
    trial.check(y @ trial.take(3, 1))


def test_nonlinear_fir_filter():
    trial = Trial("fir", lags=3)
    w, gain, amplitude = trial.take(3), trial.take(), trial.take()
    trial.check(amplitude * expit(gain * np.convolve(trial.u[:, 0], w)[:STEPS, None]))


def test_sizes_well_above_the_usual():
    assert load("lstm", {"nh": 512, "layers": 4}).n_weights == 4 * 512 * (1 + 7 * 512 + 8) + 513
    assert load("narx", {"lags": 50_000}).n_state == 100_000
    assert len(load("prnn", {"modules": 100}).memories) == 103
