"""The sketch of J^T J, the steps that lm takes with it, and the crossed gradient."""

import numpy as np
import pytest

import rnngen
from rnngen.optim import Penalized
from rnngen.optim.inverses import sketch_inverse
from rnngen.spec import parse


@pytest.fixture(scope="module")
def net():
    return rnngen.compile("statespace", {"nx": 4, "nh": 48})


def problem(net, shape, **options):
    """Data from other weights near the start, so that few steps come close to the minimum."""
    rng = np.random.default_rng(0)
    w = net.init(0) + rng.normal(0, 0.02, net.n_weights)
    u = rng.normal(size=(*shape, 1))
    y = net.simulate(w + rng.normal(0, 0.01, len(w)), u) + rng.normal(0, 0.01, u.shape)
    objective = net.objective(u, y, **options)
    return objective, np.append(w, np.zeros(objective.size - len(w)))


class WholeOnly(Penalized):
    """A subclass may have changed the curvature, so it gets no sketch."""


@pytest.mark.parametrize(("shape", "train_state"), [((6000,), False), ((8, 750), True), ((200, 30), True)])
def test_a_sketch_preconditions_the_whole_matrix(net, shape, train_state):
    objective, x = problem(net, shape, train_state=train_state)
    whole = objective.normal_matrix(x)
    shift = np.full(len(x), 1e-6 * whole.diagonal().max())
    inverse = sketch_inverse(objective.sketch(x, np.random.default_rng(0)), shift, np.ones(len(x), bool))
    root = np.linalg.cholesky(whole + np.diag(shift))
    spectrum = np.linalg.eigvalsh(np.array([inverse(column) for column in root.T]) @ root)
    assert 0 < spectrum[-1] / spectrum[0] < 1e-3 * np.linalg.cond(root) ** 2


@pytest.mark.parametrize("constrained", [False, True])
def test_sketched_steps_reach_the_minimum_of_whole_ones(net, constrained):
    objective, x = problem(net, (8, 750), train_state=True)
    fixed = np.arange(len(x)) % 7 == 0
    limits = {"lower": x - 0.003, "upper": x + 0.003, "fixed": fixed} if constrained else {}
    sketched, whole = (
        rnngen.minimize(kind(objective, l2=3.0, center=x), x, "lm", 15, diagnose=False, **limits)
        for kind in (Penalized, WholeOnly)
    )
    assert sketched.evaluations.products > 0 == whole.evaluations.products
    assert sketched.fun == pytest.approx(whole.fun, rel=1e-4)
    if constrained:
        assert np.abs(sketched.x - x).max() == pytest.approx(0.003)
        assert np.array_equal(sketched.x[fixed], x[fixed])


def test_the_thread_count_changes_no_bit_of_a_sketched_run(net):
    runs = [rnngen.minimize(*problem(net, (8, 750), train_state=True, threads=n), "lm", 3) for n in (1, 3)]
    assert runs[0].evaluations.products > 0
    assert np.array_equal(runs[0].x, runs[1].x)


def test_few_samples_get_the_whole_matrix(net):
    objective, x = problem(net, (500,))
    assert objective.sketch(x, np.random.default_rng(0)) is None


@pytest.mark.parametrize("lengths", [[60], [700, 690, 700, 695]])
def test_the_crossed_gradient_leaves_the_objective_as_it_was(lengths):
    net, rng = rnngen.compile("statespace"), np.random.default_rng(0)
    u, y = ([rng.normal(size=(length, 1)) for length in lengths] for _ in range(2))
    y[0][5] = np.nan
    objective = net.objective(u, y)
    w, trial, v = net.init(0) + rng.normal(0, 0.05, (3, net.n_weights))
    product, (value, gradient) = objective.gnvp(w, v), objective.value_and_grad(w)
    residuals = np.nan_to_num(np.concatenate(net.simulate(trial, u)) - np.concatenate(y)).ravel()
    assert objective.crossed_gradient(w, trial) == pytest.approx(objective.jacobian(w).T @ residuals)
    assert np.array_equal(objective.gnvp(w, v), product)
    again = objective.value_and_grad(w)
    assert again[0] == value and np.array_equal(again[1], gradient)


def test_held_states_get_no_derivatives(net):
    objective, x = problem(net, (8, 20), train_state=True)
    x[net.n_weights :] = 0.1
    held, n = objective.holding_fixed(states=True), net.n_weights
    assert np.array_equal(held.fixed, np.arange(len(x)) >= n)
    assert held.value_and_grad(x)[1] == pytest.approx(objective.value_and_grad(x)[1] * ~held.fixed)
    assert held.normal_matrix(x) == pytest.approx(objective.normal_matrix(x)[:n, :n])


PREDICTOR = """
name = "predictor"
[inputs]
u = 1
[outputs]
y = 1
[states]
h = 20
past = 1
[parameters]
frozen = { shape = [20, 1], fixed = true }
A = [20, 20]
B = [20, 2]
C = [1, 20]
[equations]
h = "tanh(A @ h(k-1) + B @ concat(u, past(k-1)) + frozen @ u)"
y = "C @ h"
past = "target(y)"
"""


def test_a_sketch_allows_for_fed_targets_gaps_fixed_parameters_and_unequal_records():
    net, rng = rnngen.compile(parse(PREDICTOR)), np.random.default_rng(0)
    u = [rng.normal(size=(length, 1)) for length in (5000, 3, 1200)]
    y = [np.where(rng.random(part.shape) < 0.1, np.nan, np.tanh(part + np.roll(part, 1))) for part in u]
    objective, w = net.objective(u, y), net.init(0)
    sketched, whole = (
        rnngen.minimize(kind(objective, l2=30.0), w, "lm", 25, diagnose=False)
        for kind in (Penalized, WholeOnly)
    )
    assert sketched.evaluations.products > 0
    assert sketched.fun == pytest.approx(whole.fun, rel=0.01)
