"""The oracle against the chapter's recursions, finite differences and values worked out by hand."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rnngen.errors import DataError
from rnngen.oracle import Problem, problem
from rnngen.oracle.primitives import PRIMITIVES
from rnngen.spec import builtin_names, load, model, parse, primitives
from tests.support import chapter
from tests.support.random_specs import random_spec

DERIVATIVES = ("gradient", "hvp", "gnvp", "jacobian")


def small_spec(equations, parameters="a = []\nb = []", ny=1, more=""):
    text = f"""name = "small"
        [inputs]\nu = 1\n[outputs]\ny = {ny}\n[parameters]\n{parameters}\n[equations]\n{equations}\n{more}"""
    return parse(text, "small.toml", None)


def at_point(expression, a, b):
    """The value, gradient and Hessian of an expression in a and b, as the loss of one sample."""
    spec = small_spec('y = "a + b + u"', more=f'[loss]\ny = "{expression}"')
    oracle = Problem(spec, [[0.0]], [[0.0]])
    first, second = (oracle.differentiate([a, b], v) for v in np.eye(2))
    return first.value, first.gradient, np.array([first.hvp, second.hvp])


def slope(function, step=1e-4):
    """A fourth-order central difference at zero."""
    near, far = (np.subtract(function(h), function(-h)) for h in (step, 2 * step))
    return (8 * near - far) / (12 * step)


def assert_close(actual, expected, tolerance):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False)


def assert_matches_differences(spec):
    rng = np.random.default_rng(0)
    u, y, weight = (
        [rng.uniform(low, 1, (steps, width)) for steps in (5, 2, 5)]
        for low, width in ((-1, spec.n_inputs), (-1, spec.n_outputs), (0.2, spec.n_outputs))
    )
    y[0][1, 0] = y[2][3, -1] = np.nan
    oracle = Problem(spec, u, y, weight, train_state=True)
    w, v, d = rng.uniform(-0.3, 0.3, (3, oracle.size))
    result = oracle.differentiate(w, v, [d, v])
    root = np.sqrt(np.concatenate(weight)) * ~np.isnan(np.concatenate(y))

    def along(direction):
        return slope(lambda h: (root * oracle.simulate(w + h * direction).outputs).ravel())

    assert_close(result.gradient[0], slope(lambda h: oracle.simulate(w + h * d).value), 1e-7)
    assert_close(result.hvp, slope(lambda h: oracle.differentiate(w + h * v, v, [d, v]).gradient), 1e-7)
    jacobian = np.column_stack([along(d), along(v)])
    assert_close(result.jacobian, jacobian, 1e-7)
    assert_close(result.gnvp, jacobian.T @ jacobian[:, 1], 1e-7)


@pytest.mark.parametrize("network", chapter.NETWORKS)
@pytest.mark.parametrize(("nu", "ny", "nh", "lags"), [(1, 1, 1, 1), (2, 3, 4, 3), (3, 2, 2, 2)])
def test_agrees_with_the_chapter(network, nu, ny, nh, lags):
    spec = load(network, {"nu": nu, "ny": ny, "nh": nh, "lags": lags})
    rng = np.random.default_rng(1)
    w, v = rng.uniform(-0.4, 0.4, (2, spec.n_weights))
    u, y = rng.normal(size=(20, nu)), rng.normal(size=(20, ny))
    result = Problem(spec, u, y).differentiate(w, v)
    for name, expected in vars(chapter.run(network, w, v, u, y, nh, lags)).items():
        assert_close(getattr(result, name), expected, 1e-13)


@pytest.mark.parametrize("name", builtin_names())
def test_builtins_match_finite_differences(name):
    assert_matches_differences(load(name))


@pytest.mark.parametrize("seed", range(12))
def test_random_specs_match_finite_differences(seed):
    assert_matches_differences(parse(random_spec(seed), "random.toml", None))


def test_random_specs_are_valid_and_use_every_primitive():
    used = set()
    for seed in range(60):
        stack = [equation.value for equation in parse(random_spec(seed)).equations]
        seen = set()
        while stack:
            node = stack.pop()
            if node not in seen:
                seen.add(node)
                fields = [*vars(node).values(), *getattr(node, "operands", ())]
                stack += [field for field in fields if isinstance(field, model.Expr)]
        used |= {node.function for node in seen if isinstance(node, model.Call)}
    # A test for equality is decided by rounding, so only fixed specs have one.
    assert used == set(primitives.PRIMITIVES) - {"if_eq"}


def test_every_primitive_has_a_rule():
    assert set(PRIMITIVES) == set(primitives.PRIMITIVES)


@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("tanh(a * b)", lambda a, b: np.tanh(a * b)),
        ("sigmoid(a - b)", lambda a, b: 1 / (1 + np.exp(b - a))),
        ("sigmoid(b - a)", lambda a, b: 1 / (1 + np.exp(a - b))),
        ("softplus(a / b)", lambda a, b: np.log(1 + np.exp(a / b))),
        ("exp(-a) * log(b)", lambda a, b: np.exp(-a) * np.log(b)),
        ("sqrt(a + b)", lambda a, b: np.sqrt(a + b)),
        ("sin(a) / cos(b)", lambda a, b: np.sin(a) / np.cos(b)),
        ("atan(a * b)", lambda a, b: np.arctan(a * b)),
        ("a**b", lambda a, b: a**b),
        ("(a - b)**3", lambda a, b: (a - b) ** 3),
        ("abs(a - b) * a", lambda a, b: (b - a) * a),
        ("sign(a - b) * a * b", lambda a, b: -a * b),
        ("min(a, b) * max(a, b)**2", lambda a, b: a * b**2),
        ("where(a < b, a * b, a) * where(a >= b, a, b)", lambda a, b: a * b * b),
    ],
)
def test_primitives_match_the_complex_step(expression, function):
    point = np.array([0.7, 1.3])

    def gradient_at(x):
        return np.array([function(*(x + 1e-30j * e)).imag / 1e-30 for e in np.eye(2)])

    value, gradient, hessian = at_point(expression, *point)
    assert_close(value, function(*point), 1e-14)
    assert_close(gradient, gradient_at(point), 1e-14)
    assert_close(hessian, [slope(lambda h, e=e: gradient_at(point + h * e)) for e in np.eye(2)], 1e-9)


@pytest.mark.parametrize(
    ("expression", "a", "b", "value", "gradient"),
    [
        ("abs(a) + b", 0, 1, 1, [0, 1]),
        ("min(a, b)", 1, 1, 1, [0, 1]),
        ("max(a, b)", 1, 1, 1, [0, 1]),
        ("sqrt(max(a, 0)) + b", -1, 1, 1, [0, 1]),
        ("where(a > 0, log(a), b)", -1, 2, 2, [0, 1]),
        ("where(a <= 0, b, 1 / a)", 0, 2, 2, [0, 1]),
        ("u**a + b", 0.5, 1, 1, [0, 1]),
        ("max(a, 0)**b", -1, 0.5, 0, [0, 0]),
        ("a**1 + b**0", 0, 0, 1, [1, 0]),
        ("sigmoid(a) + sigmoid(b)", 1e4, -1e4, 1, [0, 0]),
        ("softplus(a) + softplus(b)", 1e4, -1e4, 1e4, [1, 0]),
        ("tanh(a) - tanh(b)", 1e4, -1e4, 2, [0, 0]),
    ],
)
def test_kinks_poles_and_saturation(expression, a, b, value, gradient):
    result = at_point(expression, a, b)
    for actual, expected in zip(result, (value, gradient, np.zeros((2, 2))), strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "expression", ["min(log(a), b)", "min(b, log(a))", "max(log(a), b)", "max(b, log(a))"]
)
def test_min_and_max_pass_nan_on(expression):
    assert np.isnan(at_point(expression, -1, 1)[0])


M, X = np.arange(6.0).reshape(2, 3) ** 2, np.array([2.0, -1.0, 5.0])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("M @ x", M @ X),
        ("x[1:] @ M", X[1:] @ M),
        ("reshape(M.T @ M, 9)", (M.T @ M).ravel()),
        ("reshape(M.T, 6)", M.T.ravel()),
        ("sum(M * x, 0)", (M * X).sum(0)),
        ("sum(M, 1)", M.sum(1)),
        ("concat(M[1], M[:, 2], x[::-1])", np.r_[M[1], M[:, 2], X[::-1]]),
        ("concat(sum(M), mean(x), dot(x, x), M[1, 0])", [M.sum(), X.mean(), X @ X, M[1, 0]]),
    ],
)
def test_array_operations_are_numpys(expression, expected):
    spec = small_spec(f'y = "{expression} + u"', "M = [2, 3]\nx = [3]", ny=len(expected))
    outputs = Problem(spec, np.zeros((2, 1, 1))).simulate(np.r_[M.ravel(), X]).outputs
    assert_allclose(outputs, [expected] * 2)


def test_taps_and_the_layout_of_the_state():
    spec = small_spec('h = "concat(u, a * u)"\ny = "taps(h, 0, 2)"', "a = []", 6, "[states]\nh = 2")
    result = Problem(spec, [[5.0]], state=[1, 2, 3, 4]).simulate([10])
    assert_array_equal(result.outputs, [[5, 3, 1, 50, 4, 2]])
    assert_array_equal(result.state, [[3, 4, 5, 50]])


def test_a_missing_target_is_replaced_by_the_output_and_has_no_weight():
    spec = small_spec('y = "a * target(y)(k-1) + u"', "a = []")
    y = [[3.0], [np.nan], [0.0]]
    result = Problem(spec, np.ones((3, 1)), y, [[1], [9], [4]]).differentiate([2], [1])
    # The outputs are 1, 3a + 1 and 3a² + a + 1.
    assert_array_equal(result.outputs.ravel(), [1, 7, 15])
    assert_array_equal(result.jacobian.ravel(), [0, 0, 2 * 13])
    assert result.value == (2**2 + 4 * 15**2) / 2
    assert (result.gradient, result.gnvp, result.hvp) == (4 * 15 * 13, 4 * 13**2, 4 * (13**2 + 15 * 6))


@pytest.mark.parametrize(("loss", "value"), [("y", 2 * 3 + 5 * 7 + 1 * 7), ("sum(y)", 2 * (3 + 7))])
def test_a_loss_is_weighted_by_element_or_by_the_least_weight(loss, value):
    spec = small_spec('y = "a + u"', "a = [2]", 2, f'[loss]\ny = "{loss}"')
    oracle = Problem(spec, np.zeros((2, 1)), [[0, 0], [np.nan, 0]], [[2, 5], [1, 1]])
    assert oracle.simulate([3, 7]).value == value


def test_sequences_chunks_and_directions_do_not_change_the_results(monkeypatch):
    spec = load("gru", {"nh": 3, "nu": 2, "ny": 2})
    rng = np.random.default_rng(2)
    u, y = ([rng.normal(size=(steps, 2)) for steps in (4, 1, 4)] for _ in range(2))
    state = rng.normal(size=(3, spec.n_state))
    w, v, *directions = rng.normal(size=(5, spec.n_weights))
    parts = [Problem(spec, u[i], y[i], state=state[i]).differentiate(w, v) for i in range(3)]
    monkeypatch.setattr(problem, "_CHUNK_ELEMENTS", 20 * spec.n_weights)
    whole = Problem(spec, u, y, state=state).differentiate(w, v)
    for name in ("outputs", "state", "jacobian"):
        assert_close(getattr(whole, name), np.vstack([getattr(part, name) for part in parts]), 1e-13)
    for name in ("value", "gradient", "hvp", "gnvp"):
        assert_close(getattr(whole, name), sum(getattr(part, name) for part in parts), 1e-13)
    projected = Problem(spec, u, y, state=state).differentiate(w, v, directions)
    for name in DERIVATIVES:
        assert_close(getattr(projected, name), getattr(whole, name) @ np.transpose(directions), 1e-13)
    trained = Problem(spec, u, y, train_state=True).simulate(np.r_[w, state.ravel()])
    assert_close(trained.outputs, whole.outputs, 1e-13)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"u": np.zeros((3, 2))}, "u has"), ({"y": np.zeros((2, 1))}, "y has"), ({"state": [1]}, "state has")],
)
def test_data_of_the_wrong_shape_is_refused(change, message):
    with pytest.raises(DataError, match=message):
        Problem(small_spec('y = "a * u + b"'), **{"u": np.zeros((3, 1)), **change})


def test_shares_no_code_with_the_compiler():
    sources = Path(problem.__file__).parent.glob("*.py")
    imported = {
        name for path in sources for name in re.findall(r"(?:from|import) (rnngen\S*)", path.read_text())
    }
    assert {name.split(".")[1] for name in imported} == {"errors", "oracle", "spec"}
