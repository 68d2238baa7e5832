"""The pieces under `fit`, each against a direct calculation."""

import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter

import rnngen
from rnngen import spec as specs
from rnngen.fitting import splits
from rnngen.fitting.affine import affine_form
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.loss import Loss
from rnngen.fitting.options import Options
from rnngen.fitting.plan import make_plans
from rnngen.fitting.poles import PoleBarrier
from rnngen.fitting.scaling import choose_scalings
from rnngen.fitting.states import prior_of


def dataset(lengths, seed=0):
    u, y, weight = np.random.default_rng(seed).uniform(0.1, 1, (3, sum(lengths), 1))
    y[3], weight[3] = np.nan, 0
    return Dataset(u, y, weight, lengths)


def point(loss, seed=0):
    size = loss.network.n_weights + loss.network.n_state * len(loss.data.lengths)
    return np.random.default_rng(seed).normal(0, 0.2, size)


def test_the_normal_matrix_is_the_jacobians_square_on_any_number_of_threads():
    net, data = rnngen.compile("grnn"), dataset([5000, 7, 3000])
    x = point(Loss(net, data, 1))
    u, y, weight = map(data.split, (data.u, data.y, data.weight))
    one, many = (net.objective(u, y, sample_weight=weight, train_state=True, threads=n) for n in (1, 3))
    jacobian = one.jacobian(x)
    assert one.normal_matrix(x) == pytest.approx(jacobian.T @ jacobian, rel=1e-10, abs=1e-12)
    assert np.array_equal(one.normal_matrix(x), many.normal_matrix(x))


def test_the_normal_matrix_never_holds_the_jacobian():
    loss = Loss(rnngen.compile("grnn"), dataset([100_000]), 1)
    loss.normal_matrix(x := point(loss))
    tracemalloc.start()
    loss.normal_matrix(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05 * 100_000 * len(x) * 8


def test_the_crossed_gradient_pairs_one_points_jacobian_with_anothers_residuals():
    net, data = rnngen.compile("grnn"), dataset([50])
    loss = Loss(net, data, 1)
    x, trial = point(loss), point(loss, 1)
    jacobian = net.objective(data.u, data.y, sample_weight=data.weight, train_state=True).jacobian(x)
    residuals = (np.sqrt(data.weight) * loss.errors(trial)).ravel()
    assert loss.crossed_gradient(x, trial) == pytest.approx(jacobian.T @ residuals, abs=1e-12)


def test_bent_steps_reach_the_floor_of_a_curved_valley_sooner():
    class Valley:
        def residuals(self, w):
            return np.array([1000 * (w[1] - w[0] ** 2), 1 - w[0]])

        def jacobian(self, w):
            return np.array([[-2000 * w[0], 1000], [-1, 0]])

        def value(self, w):
            return np.square(self.residuals(w)).sum() / 2

        def value_and_grad(self, w):
            return self.value(w), self.jacobian(w).T @ self.residuals(w)

    class Bent(Valley):
        def crossed_gradient(self, w, trial):
            return self.jacobian(w).T @ self.residuals(trial)

    plain, bent = (rnngen.minimize(kind(), [-1.2, 1], "lm", target=1e-12) for kind in (Valley, Bent))
    assert bent.reason == "target"
    assert bent.nit < plain.nit / 3


def test_minibatches_average_to_the_whole_gradient():
    loss = Loss(rnngen.compile("grnn"), dataset([700, 40, 300]), 1)
    x, batches = point(loss), loss.minibatches(np.random.default_rng(0))
    value, gradient = loss.value_and_grad(x)
    values, gradients = zip(*(next(batches).value_and_grad(x) for _ in range(300)), strict=True)
    assert np.mean(values) == pytest.approx(value, rel=0.03)
    assert np.mean(gradients, axis=0) == pytest.approx(gradient, rel=0.15, abs=0.01 * np.abs(gradient).max())


def test_the_pole_barrier_has_the_right_slope_and_forbids_growth():
    net = rnngen.compile("linear")
    form = affine_form(net)
    loss = Loss(net, dataset([30]), 1)
    barrier, x, v = PoleBarrier(loss, form, 10.0, 1000), 2 * point(loss), point(loss, 1)
    slope = (barrier.value(x + 1e-6 * v) - barrier.value(x - 1e-6 * v)) / 2e-6
    assert barrier.value_and_grad(x)[1] @ v == pytest.approx(slope, rel=1e-6)
    for pole, allowed in ((1.0, True), (1.001, False)):
        assert (barrier.value(form.write(x, np.diag([pole, 0.5, 0.2, 0, 0])[:4])) < np.inf) == allowed
    assert affine_form(rnngen.compile("grnn")) is None


def test_the_state_prior_allows_for_smooth_errors_but_keeps_a_first_order_correlation():
    net, steps = rnngen.compile("linear"), 20_000
    white = np.random.default_rng(0).normal(size=(steps, 1))

    def correlation(y):
        loss = Loss(net, Dataset(0 * y, y, np.ones(y.shape), [steps]), 1)
        return prior_of(loss, np.zeros(net.n_weights + net.n_state)).correlation[0]

    assert correlation(lfilter([1], [1, -0.9], white, axis=0)) == pytest.approx(0.9, abs=0.01)
    slow = np.sin(0.01 * np.arange(steps))[:, None]
    assert correlation(slow) == pytest.approx(np.cos(0.64) ** (1 / 64), abs=1e-4)


def test_the_folds_hold_out_each_sample_once_but_never_the_first():
    data = dataset([500, 300])
    kept, held = zip(*(splits.fold(data, 0.25, number) for number in range(4)), strict=True)
    assert all(np.array_equal(a.weight + b.weight, data.weight) for a, b in zip(kept, held, strict=True))
    times = sum(fold.weight > 0 for fold in held).ravel()
    assert (times[60:500] == 1).all()
    assert not times[:20].any() and not times[500:520].any()


@pytest.mark.parametrize(
    ("equation", "loss", "expected"),
    [
        ("sigmoid(W @ u + b)", "", (0.1, 0.9)),
        ("tanh(W @ u + b)", "", (-0.8, 0.8)),
        ("W @ u + b", '[loss]\ny = "softplus(y) - target(y) * y"', (40, 70)),
    ],
)
def test_targets_are_put_where_the_spec_can_reach_them(equation, loss, expected):
    text = "[inputs]\nu = 1\n[outputs]\ny = 1\n[parameters]\nW = [1, 1]\nb = [1]\n"
    text += f'[equations]\ny = "{equation}"\n'
    y = np.linspace(40, 70, 50)[:, None]
    _, scaling = choose_scalings(rnngen.compile(specs.parse(text + loss)), Dataset(-y, y, y * 0 + 1, [50]))
    assert scaling.to_inner(y)[[0, -1], 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("nh", "count", "method"), [(5, 1000, "lm"), (64, 1000, "lbfgs"), (64, 50_000, "adam")]
)
def test_the_default_method_follows_the_size(nh, count, method):
    options = Options(None, 0, None, None, 0.0, None, None, None, 1)
    (plan,) = make_plans([rnngen.compile("grnn", {"nh": nh})], [None], dataset([count]), None, options, False)
    assert plan.methods[0] == method
