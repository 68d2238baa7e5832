"""The check passes a right network, fails a wrong one in the right row, and never passes on nothing."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest

import rnngen
from rnngen import check as checking
from rnngen.check import KERNELS, Report, check
from rnngen.oracle import Problem
from rnngen.spec import load, parse
from tests.support.paths import FIXTURES


class Interpreted:
    """A network that the oracle runs, for the tests that need no C."""

    def __init__(self, spec, dtype="float64"):
        self.spec, self.dtype = spec, np.dtype(dtype)
        self.weights_seen = []

    def simulate(self, w, u, state, return_state, y):
        self.weights_seen.append(w)
        result = Problem(self.spec, u, y, state=state, dtype=self.dtype).simulate(w)
        return result.outputs, result.state

    def objective(self, **data):
        problem = Problem(self.spec, **data, dtype=self.dtype)
        return SimpleNamespace(
            value=lambda w: problem.simulate(w).value,
            value_and_grad=lambda w: (problem.simulate(w).value, problem.differentiate(w, w).gradient),
            hvp=lambda w, v: problem.differentiate(w, v).hvp,
            gnvp=lambda w, v: problem.differentiate(w, v).gnvp,
            jacobian=lambda w: problem.differentiate(w, w).jacobian,
        )


class Faulty:
    """A network with one kernel's result passed through `damage`."""

    def __init__(self, net, kernel, damage):
        self.spec, self.dtype, self.net = net.spec, net.dtype, net
        self.result = lambda name, value: damage(np.array(value)) if name == kernel else value

    def simulate(self, *args, **options):
        outputs, state = self.net.simulate(*args, **options)
        return self.result("simulate", outputs), self.result("final state", state)

    def objective(self, **data):
        right = self.net.objective(**data)
        return SimpleNamespace(
            value=lambda w: self.result("value", right.value(w)),
            value_and_grad=lambda w: (right.value(w), self.result("gradient", right.value_and_grad(w)[1])),
            hvp=lambda w, v: self.result("H v", right.hvp(w, v)),
            gnvp=lambda w, v: self.result("Gauss-Newton", right.gnvp(w, v)),
            jacobian=lambda w: self.result("Jacobian", right.jacobian(w)),
        )


def scale_last(factor):
    def damage(array):
        np.atleast_1d(array)[..., -1] *= factor
        return array

    return damage


@functools.cache
def lstm(dtype):
    return rnngen.compile("lstm", sizes={"nu": 2, "ny": 2, "nh": 5}, dtype=dtype)


def interpreted(equation, parameters="a = []\nb = []", dtype="float64"):
    tables = f'[inputs]\nu = 1\n[outputs]\ny = 1\n[parameters]\n{parameters}\n[equations]\ny = "{equation}"'
    return Interpreted(parse(f'name = "small"\n{tables}', "small.toml", None), dtype)


def failures(report):
    return [row.kernel for row in report.rows if not row.passed]


@pytest.fixture
def short_cases(monkeypatch):
    monkeypatch.setattr(checking, "_CASES", (("one sequence", 1, 10), ("batch", 9, 5)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-4)])
def test_a_compiled_network_passes(dtype, tolerance):
    report = check(lstm(dtype))
    assert report.passed, report
    assert not report.notes
    cases = [(row.kernel, row.case, row.tolerance) for row in report.rows]
    assert cases == [(kernel, case, tolerance) for case in ("one sequence", "batch") for kernel in KERNELS]
    assert str(report).count(" ok") == len(cases)


@pytest.mark.usefixtures("short_cases")
@pytest.mark.parametrize(("dtype", "factor"), [("float64", 1 + 1e-8), ("float32", 1.01), ("float64", np.nan)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_fault_fails_its_kernel_and_no_other(kernel, dtype, factor):
    report = check(Faulty(lstm(dtype), kernel, scale_last(factor)))
    assert not report.passed
    assert failures(report) == [kernel] * 2
    assert str(report).count("FAILED") == 2


@pytest.mark.usefixtures("short_cases")
def test_a_result_of_the_wrong_shape_fails():
    assert failures(check(Faulty(lstm("float64"), "Jacobian", lambda rows: rows[:1]))) == ["Jacobian"] * 2


@pytest.mark.usefixtures("short_cases")
def test_projections_find_one_wrong_weight_in_a_large_matrix():
    def damage(gradient):
        gradient[777] *= 1 + 1e-5
        return gradient

    net = Interpreted(load("grnn", {"nh": 30, "lags": 1}))
    report = check(Faulty(net, "gradient", damage))
    assert [(row.kernel, row.block) for row in report.rows if not row.passed] == [("gradient", "A")] * 2


@pytest.mark.usefixtures("short_cases")
@pytest.mark.parametrize(("dtype", "share", "factor"), [("float64", 1e-6, 1 + 1e-6), ("float32", 1e-3, 1.05)])
def test_a_small_parameter_is_not_hidden_behind_a_large_one(dtype, share, factor):
    net = interpreted(f"(a + {share} * b) * u", dtype=dtype)
    assert check(net).passed
    assert "FAILED in b" in str(check(Faulty(net, "gradient", scale_last(factor))))


@pytest.mark.usefixtures("short_cases")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_gradient_that_cancels_to_rounding_is_no_false_alarm(dtype):
    net = interpreted("(exp(a * u + b) / sum(exp(a * u + b)))[0]", "a = [3]\nb = []", dtype)
    assert check(Faulty(net, "gradient", scale_last(-1))).passed


@pytest.mark.usefixtures("short_cases")
def test_weights_that_start_at_zero_are_moved_within_their_bounds():
    net = interpreted("a * tanh(b * u)", "a = { shape = [], init = 0, min = 0, max = 0.01 }\nb = []")
    assert failures(check(Faulty(net, "gradient", scale_last(2)))) == ["gradient"] * 2
    assert all(0 < w[0] <= 0.01 for w in net.weights_seen)


@pytest.mark.usefixtures("short_cases")
@pytest.mark.parametrize("equation", ["log(a * u) + sqrt(b)", "a * sqrt(y(k-1)) + b * u"])
def test_a_point_is_found_inside_the_domain(equation):
    net = interpreted(equation)
    assert check(net).passed
    assert failures(check(Faulty(net, "H v", scale_last(1.001)))) == ["H v"] * 2


@pytest.mark.parametrize("equation", ["sin(25 * y(k-1) + a * u + b + 1)", "50 * y(k-1) + a * u + b"])
def test_a_chaotic_or_unstable_spec_is_checked_on_fewer_steps(equation, monkeypatch):
    monkeypatch.setattr(checking, "_CASES", (("one sequence", 1, 200),))
    report = check(interpreted(equation))
    assert report.passed
    assert "steps only" in str(report)


@pytest.mark.usefixtures("short_cases")
def test_a_spec_that_is_nowhere_finite_fails_and_says_why():
    report = check(interpreted("log(-1 - a**2) + b * u"))
    assert len(failures(report)) == len(report.rows)
    assert "not checked" in str(report)


@pytest.mark.usefixtures("short_cases")
def test_a_parameter_without_effect_is_named():
    assert "the gradient is zero for b" in str(check(interpreted("a * u + sign(b)")))


@pytest.mark.parametrize(("name", "sizes"), [("lstm", {"nh": 2000}), ("fir", {"lags": 999_999, "nu": 16})])
def test_a_network_too_large_for_the_oracle_is_refused(name, sizes):
    with pytest.raises(rnngen.Error, match="smaller ones, with -D"):
        check(rnngen.compile(name, sizes))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["xlstm", "lmu", "names"])
def test_cells_that_are_not_built_in_pass(name):
    report = check(rnngen.compile(FIXTURES / "cells" / f"{name}.toml"))
    assert report.passed and not report.notes, report


def test_an_empty_report_does_not_pass():
    assert not Report(()).passed
