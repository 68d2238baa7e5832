"""What every optimiser promises: convergence, constraints, rejected trials, stopping and errors."""

import itertools
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import lsq_linear
from threadpoolctl import threadpool_info

import rnngen
from rnngen.optim import Penalized, minimize
from tests.support.objectives import (
    LeastSquares,
    Rosenbrock,
    every_form,
    every_method,
    only,
    quadratic,
    strong,
)


@every_form
def test_quadratic(method, options):
    objective, start = quadratic(), np.zeros(6)
    result = minimize(objective, start, method, max_iter=2000, **options)
    np.testing.assert_allclose(result.x, np.linalg.lstsq(objective.a, objective.b, rcond=None)[0], atol=1e-6)
    assert result.success
    assert not start.any()
    assert result.evaluations.values + result.evaluations.gradients == len(objective.visited)
    assert result.fun == objective.value(result.x) == result.history.min()
    assert len(result.history) == result.nit + 1


@strong
@pytest.mark.parametrize("start", [[-1.2, 1], [0.0] * 7])
def test_rosenbrock(method, options, start):
    result = minimize(Rosenbrock(), start, method, max_iter=1000, **options)
    np.testing.assert_allclose(result.x, 1, atol=1e-6)
    assert result.success
    assert (np.diff(result.history) <= 0).all()


@every_form
@pytest.mark.parametrize("seed", range(3))
def test_bounds_and_fixed_entries(method, options, seed):
    objective = quadratic(seed, rows=14, columns=9)
    objective.lower, objective.fixed = np.full(9, -0.3), np.arange(9) == 0
    upper = np.where(np.arange(9) % 2, 0.4, np.inf)
    start = np.array([-2.0, 5, -5, 0, 0, 0, 0, 0, 0])
    result = minimize(objective, start, method, max_iter=3000, upper=upper, **options)
    rest = objective.b + 2 * objective.a[:, 0]
    expected = lsq_linear(objective.a[:, 1:], rest, (-0.3, upper[1:]), method="bvls")
    assert expected.active_mask.any()
    np.testing.assert_allclose(result.x[1:], expected.x, atol=1e-5)
    visited = np.array([*objective.visited, result.x])
    assert (visited[:, 0] == -2).all() and (visited[:, 1:] >= -0.3).all() and (visited <= upper).all()


@strong
def test_rosenbrock_against_a_bound(method, options):
    result = minimize(Rosenbrock(), [-1.2, 1], method, upper=[0.5, np.inf], **options)
    np.testing.assert_allclose(result.x, [0.5, 0.25], atol=1e-6)


@every_method
def test_nothing_may_move(method):
    result = minimize(Rosenbrock(), [3, 4], method, fixed=[True, False], lower=2, upper=2)
    assert (list(result.x), result.nit, result.success) == ([3, 2], 0, True)


class Cliff(LeastSquares):
    """sqrt(0.01 + |w - 1|^2), which invites long steps, with something bad past `edge`."""

    def __init__(self, bad, edge):
        self.bad, self.edge, self.falls = bad, edge, 0

    def value(self, w):
        if w.max() > self.edge:
            self.falls += 1
            if self.bad != "gradient":
                return self.bad
        return np.sqrt(0.01 + (w - 1) @ (w - 1))

    def value_and_grad(self, w):
        value = self.value(w)
        return value, (w - 1) / value if w.max() <= self.edge else np.full(w.size, np.nan)

    def hvp(self, w, v):
        value, gradient = self.value_and_grad(w)
        return (v - gradient * (gradient @ v)) / value

    def normal_matrix(self, w):
        return np.array([self.hvp(w, v) for v in np.eye(w.size)])


@every_method
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e200])
def test_bad_trials_are_rejected(method, bad):
    objective = Cliff(bad, edge=1.01)
    result = minimize(objective, [0.6, 0.6], method, **({"rate": 0.5} if method == "adam" else {}))
    assert objective.falls
    assert np.isfinite(result.history).all()
    np.testing.assert_allclose(result.x, 1, atol=1e-5)
    assert result.success or method == "adam"


@pytest.mark.parametrize("method", ["scg", "hybrid-scg"])
def test_an_explosion_does_not_freeze_scg_in_float32(method):
    cliff = Cliff(1e30, edge=1.01)
    rounded = SimpleNamespace(
        value=lambda w: np.float32(cliff.value(w)),
        value_and_grad=lambda w: (
            np.float32(cliff.value(w)),
            np.nan_to_num(cliff.value_and_grad(w)[1]).astype(np.float32),
        ),
        hvp=cliff.hvp,
    )
    np.testing.assert_allclose(minimize(Penalized(rounded), [0.6, 0.6], method).x, 1, atol=1e-4)
    assert cliff.falls


@every_method
@pytest.mark.parametrize("bad", [np.nan, "gradient"])
def test_a_wall_is_not_a_minimum(method, bad):
    result = minimize(Cliff(bad, edge=0.5), [0.0, 0.0], method, max_iter=3000)
    assert (result.reason, result.success) == ("non-finite", False)
    np.testing.assert_allclose(result.x, 0.5, atol=1e-3)


@strong
def test_float32_objective_with_a_reused_buffer(method, options):
    exact, buffer = quadratic(), np.empty(6, np.float32)

    def answer(vector):
        buffer[:] = vector
        return buffer

    rounded = SimpleNamespace(
        value=lambda w: np.float32(exact.value(w)),
        value_and_grad=lambda w: (np.float32(exact.value(w)), answer(exact.value_and_grad(w)[1])),
        hvp=lambda w, v: answer(exact.hvp(w, v)),
        gnvp=lambda w, v: answer(exact.hvp(w, v)),
        jacobian=lambda w: exact.a.astype(np.float32),
    )
    result = minimize(rounded, np.zeros(6, np.float32), method, **options)
    assert result.success
    assert {w.dtype for w in [*exact.visited, result.x]} == {np.dtype("float64")}
    np.testing.assert_allclose(result.x, np.linalg.lstsq(exact.a, exact.b, rcond=None)[0], atol=2e-3)


@strong
@pytest.mark.parametrize("unit", [1e-7, 1e7])
def test_the_units_of_the_value_do_not_matter(method, options, unit):
    plain = quadratic()
    result = minimize(LeastSquares(unit * plain.a, unit * plain.b), np.zeros(6), method, **options)
    np.testing.assert_allclose(result.x, np.linalg.lstsq(plain.a, plain.b, rcond=None)[0], atol=1e-6)


@pytest.mark.parametrize("scaling", ["auto", "diagonal"])
def test_lm_with_bad_scaling_and_a_singular_matrix(scaling):
    plain = quadratic()
    columns = plain.a * np.logspace(-8, 8, 6)
    objective = LeastSquares(np.column_stack([columns, columns[:, -1], np.zeros(20)]), plain.b)
    result = minimize(objective, np.zeros(8), "lm", scaling=scaling)
    assert result.fun == pytest.approx(np.linalg.lstsq(plain.a, plain.b, rcond=None)[1][0] / 2, rel=1e-10)
    assert result.x[-1] == 0


def test_lm_leaves_the_thread_limits_as_they_were():
    objective = quadratic(rows=90, columns=40)
    before = threadpool_info()
    assert minimize(objective, np.zeros(40), "lm").success
    assert threadpool_info() == before


@every_method
def test_limits(method):
    for limit in (0, 3):
        result = minimize(Rosenbrock(), [-1.2, 1], method, max_iter=limit)
        assert (result.nit, result.reason, result.success) == (limit, "max_iter", False)
    result = minimize(Rosenbrock(), [-1.2, 1], method, target=5)
    assert result.reason == "target" and result.history[-2] > 5 >= result.fun
    assert minimize(Rosenbrock(), [-1.2, 1], method, time_limit=0).reason == "time_limit"
    result = minimize(Rosenbrock(), [-1.2, 1], method, None, lambda _: time.sleep(0.02), time_limit=0.03)
    assert result.reason == "time_limit" and result.nit <= 2


@every_method
@pytest.mark.parametrize(
    ("signal", "reason"),
    [(None, "callback"), (StopIteration, "callback"), (KeyboardInterrupt, "interrupted")],
)
def test_stopping_keeps_the_best_point(method, signal, reason):
    seen = []

    def callback(progress):
        assert progress.fun == Rosenbrock().value(progress.x)
        seen.append(progress.fun)
        progress.x[:] = np.nan
        if progress.nit == 4 and signal:
            raise signal
        return progress.nit == 4

    result = minimize(Rosenbrock(), [-1.2, 1], method, callback=callback)
    assert (result.reason, result.nit, result.success) == (reason, 4, False)
    assert seen == list(result.history[1:])
    assert result.fun == min(seen) == Rosenbrock().value(result.x)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "bfgs"}, "unknown method 'bfgs'.*hybrid-scg.*adam"),
        ({"rate": 1}, "no option 'rate'.*curvature.*gtol"),
        ({"method": "cg", "rule": "pr"}, "polak-ribiere"),
        ({"method": "gd", "rate": -1}, "rate must be"),
        ({"method": "adam", "window": 5}, "no minibatches"),
        ({"max_iter": -1}, "max_iter must be"),
        ({"time_limit": "soon"}, "time_limit must be"),
        ({"lower": [0, 2], "upper": 1}, "entry 1 leave no room"),
        ({"lower": [0, 0, 0]}, "lower has 3 entries, but w has 2"),
        ({"fixed": [0, 2]}, "not indices"),
        ({"w": [0, np.nan]}, "NaN, first at entry 1"),
        ({"w": np.array([1j, 0])}, "complex"),
        ({"w": None}, "it is None"),
        ({"w": [10**400, 0]}, "w must hold numbers"),
        ({"target": np.nan}, "target must be"),
        ({"method": "lbfgs", "memory": 10**9}, "memory may be at most"),
        ({"w": [[0, 1]]}, "must be flat"),
        ({"w": [1e200, 0]}, "not finite at the starting point"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(rnngen.Error, match=message):
        minimize(Rosenbrock(), **{"w": [0, 0], **arguments})


@pytest.mark.parametrize("wrap", [lambda objective: objective, Penalized])
def test_missing_capabilities(wrap):
    bare = wrap(only(quadratic(), "value", "value_and_grad"))
    for method, missing in [("scg", "hvp"), ("newton-cg", "hvp"), ("lm", "normal_matrix")]:
        with pytest.raises(rnngen.Error, match=f"has no {missing}"):
            minimize(bare, np.zeros(6), method)
    assert minimize(bare, np.zeros(6), "scg", curvature="finite-difference").success
    assert minimize(bare, np.zeros(6), "adam", max_iter=3).evaluations.gradients == 4


@pytest.mark.parametrize("answer", [np.zeros(3), (np.zeros(3), np.zeros(3)), None])
def test_an_answer_of_the_wrong_form_is_named(answer):
    with pytest.raises(rnngen.Error, match=r"value_and_grad\(\) must return"):
        minimize(only(quadratic(), "value", value_and_grad=lambda w: answer), np.zeros(3), "lbfgs")


def test_adam_keeps_the_updates_of_an_iteration_that_time_cuts_short():
    whole = quadratic()
    objective = only(whole, "value", "value_and_grad", minibatches=lambda rng: itertools.repeat(whole))
    result = minimize(objective, np.zeros(6), "adam", time_limit=0.2, steps=10**9)
    assert (result.reason, result.nit) == ("time_limit", 1)
    assert result.fun == whole.value(result.x) < result.history[0]


def test_adam_on_penalized_minibatches():
    whole, asked = quadratic(rows=40), []

    def minibatches(rng, **shape):
        asked.append(shape)
        while True:
            rows = rng.choice(40, 10, replace=False)
            yield LeastSquares(2 * whole.a[rows], 2 * whole.b[rows])

    objective = Penalized(only(whole, "value", "value_and_grad", minibatches=minibatches), l2=40)

    def train(seed, iterations):
        return minimize(objective, np.zeros(6), "adam", iterations, decay=0.01, seed=seed, window=7)

    result = train(0, 60)
    assert asked == [{"window": 7}]
    assert len(whole.visited) == 61
    expected = np.linalg.solve(whole.a.T @ whole.a + 40 * np.eye(6), whole.a.T @ whole.b)
    np.testing.assert_allclose(result.x, expected, atol=0.05)
    assert list(train(0, 2).history) == list(result.history[:3]) != list(train(1, 2).history)


@every_method
def test_penalties_give_the_soft_threshold(method):
    b, center = np.array([2.0, -1.5, 0.2, 0.4]), np.array([0, 0, 0, 0.5])
    l1, l2 = np.array([0.5, 0, 0.5, 0.5]), np.array([1.0, 2, 0, 1])
    objective = Penalized(LeastSquares(np.eye(4), b), l2=l2, l1=l1, center=center, smoothing=1e-3)
    expected = center + np.sign(b - center) * np.maximum(abs(b - center) - l1, 0) / (1 + l2)
    result = minimize(objective, np.ones(4), method, max_iter=1500)
    np.testing.assert_allclose(result.x, expected, atol=1e-3)


def test_penalized_derivatives():
    objective = Penalized(Rosenbrock(), l2=[1, 2, 3], l1=4, center=0.1, smoothing=0.3)
    w, v, h = np.array([0.3, -0.2, 0.15]), np.array([1.0, -2, 0.5]), 1e-6
    above, below = objective.value_and_grad(w + h * v), objective.value_and_grad(w - h * v)
    assert objective.value_and_grad(w)[1] @ v == pytest.approx((above[0] - below[0]) / (2 * h), rel=1e-7)
    np.testing.assert_allclose(objective.hvp(w, v), (above[1] - below[1]) / (2 * h), rtol=1e-7)
    np.testing.assert_allclose(objective.gnvp(w, v), objective.normal_matrix(w) @ v)
    with pytest.raises(rnngen.Error, match="l2 has 3 entries, but w has 2"):
        objective.value(np.zeros(2))
    with pytest.raises(rnngen.Error, match="l1 must be"):
        Penalized(Rosenbrock(), l1=-1)


def test_import_leaves_scipy_alone():
    code = "import sys, rnngen.optim; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
