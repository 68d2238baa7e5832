"""A run is a success at a minimum, and only there."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import rnngen
from rnngen.optim import Penalized, minimize
from tests.support.objectives import LeastSquares, every_form, every_method, only, quadratic, strong

FAULTS = ("wrong-gradient", "plateau", "stalled")
LAST = np.arange(6) == 5


def function(value, gradient):
    return SimpleNamespace(
        value=value,
        value_and_grad=lambda w: (value(w), gradient(w)),
        hvp=lambda w, v: v,
        gnvp=lambda w, v: v,
        normal_matrix=lambda w: np.eye(w.size),
    )


@every_method
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "damage",
    [lambda g: -g, lambda g: 0 * g, lambda g: g * ~LAST, lambda g: np.where(LAST, -g, g), lambda g: g + 5],
    ids=["sign", "zero", "one missing", "one sign", "offset"],
)
def test_a_wrong_gradient_is_named(method, dtype, damage):
    right = quadratic()
    wrong = only(right, "hvp", "jacobian", value=lambda w: dtype(right.value(w)))
    wrong.value_and_grad = lambda w: (wrong.value(w), damage(right.value_and_grad(w)[1]).astype(dtype))
    result = minimize(wrong, np.zeros(6), method, 1000)
    assert (result.success, result.reason) == (False, "wrong-gradient")
    assert "gradient is wrong" in result.message


@every_method
def test_a_wrong_gradient_is_named_at_a_bound(method):
    wrong = function(lambda w: np.sum((w - [3, -3]) ** 2), lambda w: 2 * abs(w - [3, -3]))
    assert minimize(wrong, [0, 0], method, lower=0).reason == "wrong-gradient"


@pytest.fixture(scope="module")
def network():
    u = np.repeat(np.random.default_rng(0).uniform(-1, 1, 15), 10)
    net = rnngen.compile("grnn")
    return net.objective(u=u, y=np.convolve(u, 0.2 * 0.8 ** np.arange(30))[:150]), net.init(0)


@every_method
@pytest.mark.parametrize("scale", [30, 1e8, 1e150])
def test_large_weights_are_no_success(network, method, scale):
    objective, w = network
    result = minimize(objective, scale * w, method, 60)
    assert not result.success
    assert result.reason in ("plateau", "stalled", "max_iter")


@pytest.mark.parametrize(("method", "scale"), [("lm", 1e8), ("lbfgs", 1e8), ("cg", 1e150)])
def test_saturated_units_are_named(network, method, scale):
    objective, w = network
    result, plain = (minimize(objective, scale * w, method, diagnose=wish) for wish in (True, False))
    assert result.reason == "plateau" and "saturated" in result.message
    assert plain.success and np.array_equal(plain.x, result.x)


@every_form
@pytest.mark.parametrize("unit", [1, 1e6])
def test_one_saturated_entry_in_any_units(method, options, unit):
    units = np.array([1, unit])
    objective = function(
        lambda w: np.sum((np.tanh(units * w) - 0.5) ** 2),
        lambda w: 2 * units * (np.tanh(units * w) - 0.5) * (1 - np.tanh(units * w) ** 2),
    )
    assert minimize(objective, [np.arctanh(0.5), 1000 / unit], method, **options).reason == "plateau"


@pytest.mark.parametrize("method", ["cg", "gd", "lbfgs", "adam"])
def test_steps_that_are_lost_in_rounding(method):
    result = minimize(quadratic(), np.full(6, 1e100), method)
    assert (result.success, result.reason) == (False, "stalled")


@strong
@pytest.mark.parametrize("residual", [0, 1])
def test_a_start_at_the_minimum_is_a_success(method, options, residual):
    plain, best = quadratic(), np.array([1.0, 0, -2, 0, 0.1, 30])
    objective = LeastSquares(plain.a, plain.a @ best + residual * plain.b)
    start = np.linalg.lstsq(objective.a, objective.b, rcond=None)[0]
    assert minimize(objective, start, method, **options).success
    assert minimize(objective, np.ones(6), method, **options).success


MINIMA = {
    "a kink": (lambda w: np.sum(abs(w - 3) + (w - 3.2) ** 2), lambda w: np.sign(w - 3) + 2 * (w - 3.2)),
    "a flat floor": (lambda w: 5 + np.sum(np.minimum(w - 1, 0) ** 2), lambda w: 2 * np.minimum(w - 1, 0)),
    "an unused entry": (lambda w: 1 + (w[0] - 3) ** 2, lambda w: np.array([2 * (w[0] - 3), 0])),
    "a local one": (lambda w: np.sum(w * w - 30 * np.cos(2 * w)), lambda w: 2 * w + 60 * np.sin(2 * w)),
    "saturation is right": (
        lambda w: np.sum((np.tanh(20 * w) - 2) ** 2),
        lambda w: 40 * (np.tanh(20 * w) - 2) * (1 - np.tanh(20 * w) ** 2),
    ),
    "a narrow domain": (
        lambda w: -sum(math.log(1e-8 - (x - 3) ** 2) for x in w),
        lambda w: 2 * (w - 3) / (1e-8 - (w - 3) ** 2),
    ),
}


@every_method
@pytest.mark.parametrize("kind", MINIMA)
def test_odd_minima_have_no_fault(method, kind):
    assert minimize(function(*MINIMA[kind]), [3.0, 3.0], method).reason not in FAULTS


@strong
def test_bounds_and_l1_end_in_success(method, options):
    objective = Penalized(quadratic(), l1=3, smoothing=1e-2)
    assert minimize(objective, np.ones(6), method, 3000, lower=0, upper=0.5, **options).success


@pytest.mark.parametrize(("rule", "tolerance"), [("gtol", 5.0), ("ftol", 0.05)])
def test_a_loose_tolerance_is_the_callers_wish(rule, tolerance):
    result = minimize(quadratic(), np.zeros(6), "gd", rate=1e-3, **{rule: tolerance})
    assert result.reason == rule
