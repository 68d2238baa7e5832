"""What the language's forms mean, run through the oracle and compared with plain NumPy."""

import math
import re

import numpy as np
import pytest
from scipy.linalg import expm

from rnngen.oracle import Problem
from rnngen.spec import Taps, load, parse
from rnngen.spec.graph import needs_first, operands_of

RNG = np.random.default_rng(0)
A, B, v, u = RNG.normal(size=(3, 4)), RNG.normal(size=(3, 4)), RNG.normal(size=3), RNG.normal(size=4)


def run(spec, u, w=(), y=None):
    return Problem(spec, np.asarray(u, float), y).simulate(np.asarray(w, float))


def outputs(*arguments, **options):
    return np.squeeze(run(*arguments, **options).outputs)


def scalar_spec(equations, tables="", top=""):
    return f"{top}\n[inputs]\nu = 1\n[outputs]\ny = 1\n{tables}\n[equations]\n{equations}\n"


RAMP = np.arange(1.0, 6.0)[:, None]

MEANINGS = {
    "A @ u - v / 2": A @ u - v / 2,
    "v @ A": v @ A,
    "A.T @ v": A.T @ v,
    "(A + u[0]*B) @ u": (A + u[0] * B) @ u,
    "sum(A @ B.T, 0)": (A @ B.T).sum(0),
    "sum(A * u, axis=-1)": (A * u).sum(-1),
    "mean(A, 0) + mean(u)": A.mean(0) + u.mean(),
    "dot(u, u)": u @ u,
    "concat(u[-1], u[::2], 7, u[::-1], u[4:], u[1:-1])": np.r_[u[-1], u[::2], 7, u[::-1], u[1:-1]],
    "concat(A[1], A[:, -2], A[2, 1], A[::2, 1:] @ v)": np.r_[A[1], A[:, -2], A[2, 1], A[::2, 1:] @ v],
    "reshape(A, (n, -1)) @ v": A.reshape(4, 3) @ v,
    "outer(v, u) @ u": np.outer(v, u) @ u,
    "concat(diag(A), diag(A.T), diag(v) @ A[:, 0])": np.r_[np.diag(A), np.diag(A), v * A[:, 0]],
    "(2*eye(n) + ones(n, n)) @ u + zeros(n)": 2 * u + u.sum(),
    "[[1, u[0]], [2, v[1]]] @ [3, u[1]]": np.array([[1, u[0]], [2, v[1]]]) @ [3, u[1]],
    "relu(u)": np.maximum(u, 0),
    "silu(u)": u / (1 + np.exp(-u)),
    "clip(u, -0.3, 0.2)": np.clip(u, -0.3, 0.2),
    "concat(tan(u), sinh(u), cosh(u))": np.r_[np.tan(u), np.sinh(u), np.cosh(u)],
    "sinh(1e-12 * u)": np.sinh(1e-12 * u),
    "concat(leaky_relu(u), leaky_relu(u, 0.3))": np.r_[np.maximum(u, 0.01 * u), np.maximum(u, 0.3 * u)],
    "elu(u)": np.where(u > 0, u, np.expm1(u)),
    "gelu(u)": 0.5 * u * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3))),
    "concat(softsign(u), square(u), norm(u))": np.r_[u / (1 + abs(u)), u**2, np.linalg.norm(u)],
    "huber([-3, 0.5] + 0*u[0], 2)": [4, 0.125],
    "softmax(v + 1000)": np.exp(v + 1000 - 1000) / np.exp(v + 1000 - 1000).sum(),
    "1/2 + 7//2 + 7%4 + 2**-1 + pi*n + sigmoid(0) + softplus(0)": 7.5 + 4 * np.pi + np.log(2),
    "sum(i * u[i] for i in range(n) if i != 2)": u[1] + 3 * u[3],
    "mean(A[i] for i in range(3))": A.mean(0),
    "concat(A[i, j] for i in range(3) for j in range(i))": A[np.tril_indices(3, -1)],
    "u if n > 3 else no_such_name": u,
    "sum(u)[0] * (A[:, :1] @ sum(u))": u.sum() ** 2 * A[:, 0],
    "concat(logsigmoid(u), mish(u))": np.r_[-np.logaddexp(0, -u), u * np.tanh(np.logaddexp(0, u))],
    "hardtanh(3 * u)": np.clip(3 * u, -1, 1),
    "concat(asin(u / 3), acos(u / 3))": np.r_[np.arcsin(u / 3), np.arccos(u / 3)],
    "[asin(1), asin(-1), acos(1), acos(-1)]": np.pi * np.array([0.5, -0.5, 0, 1]),
    "[atan2(i * u[0], j * u[0]) for i in range(-2, 3) for j in range(-2, 3)]": [
        math.atan2(i * u[0] + 0.0, j * u[0] + 0.0) for i in range(-2, 3) for j in range(-2, 3)
    ],
    "[atan2(0, 0), atan2(1, 0), atan2(0, -1)]": [0, np.pi / 2, np.pi],
    "concat(var(u), std(A))": np.r_[u.var(), A.std()],
    "layer_norm(u)": (u - u.mean()) / np.sqrt(u.var() + 1e-5),
    "rms_norm(u, 0.1)": u / np.sqrt(np.mean(u**2) + 0.1),
    "split(u, 2)[1]": u[2:],
    "arange(n) * u + arange(8, 0, -2)": np.arange(4) * u + [8, 6, 4, 2],
    "[sum(u[:i+1]) for i in range(n)]": np.cumsum(u),
    "[[i - 2*j for j in range(n)] for i in range(3)] @ u": (np.c_[:3] - 2 * np.arange(4)) @ u,
    "concatenate((maximum(u, 0), σ(v)))": np.r_[np.maximum(u, 0), 1 / (1 + np.exp(-v))],
    "where(u ≥ 0, u ⊙ u, 1 −\u00a0u)": np.where(u >= 0, u * u, 1 - u),
    " - ".join(["u"] * 2000): -1998 * u,
}


@pytest.mark.parametrize("text", MEANINGS, ids=lambda text: text[:40])
def test_expression_means_what_numpy_does(text):
    expected = np.atleast_1d(MEANINGS[text])
    spec = parse(
        f"sizes.n = 4\ninputs.u = 4\noutputs.y = {len(expected)}\n"
        f'parameters = {{ A = [3, 4], B = [3, 4], v = [3] }}\nequations.y = "{text}"'
    )
    np.testing.assert_allclose(outputs(spec, [u], np.r_[A.ravel(), B.ravel(), v]), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "condition",
    [f"u {operator} 3" for operator in ("<", "<=", ">", ">=", "==", "!=")]
    + ["1 < u <= 4", "u < 2 or u > 4 or u == 3", "u > 1 and not (u == 3 or u >= 5)", "2 > 1"],
)
def test_where(condition):
    spec = parse(scalar_spec(f'y = "where({condition}, u, -u)"'))
    expected = [u if eval(condition, {"u": u}) else -u for u in RAMP[:, 0]]
    assert list(outputs(spec, RAMP)) == expected


@pytest.mark.parametrize(
    ("equations", "tables", "expected"),
    [
        ('y = "u(k-2) + 0*u(k)"', "", [0, 0, 1, 2, 3]),
        ('"y(k)" = "y(k-1) + u"', "", [1, 3, 6, 10, 15]),
        ('y = "dot([1, 10, 100], taps(u, 0, 2))"', "", [1, 12, 123, 234, 345]),
        ('y = "x"\n"x(k+1)" = "x + u"', "[states]\nx = 1", [0, 1, 3, 6, 10]),
        ('y = "x(k-1)"\n"x(k+1)" = "u"', "[states]\nx = 1", [0, 0, 1, 2, 3]),
        ('y = "x(k+1)"\n"x(k+1)" = "x + u"', "[states]\nx = 1", [1, 3, 6, 10, 15]),
        ('"y(k+1)" = "u + sum(taps(y, 0, 1))"', "", [0, 1, 3, 7, 14]),
        ('y = "sum(x(k-1))"\nx = "u[0]"', "[states]\nx = 3", [0, 3, 6, 9, 12]),
        ('y = "change(u)"', '[functions]\n"change(x)" = "x*x - x(k-1)"', [1, 3, 7, 13, 21]),
        (
            'y = "cosh(u) + 0*sinh(u)"',
            '[functions]\n"cosh(x)" = "c*x"\n[constants]\nc = "4/2"',
            [2, 4, 6, 8, 10],
        ),
        ('y = "x[2]"\n"x[0]" = "u"\n"x[i] for i in range(1, 3)" = "i + x[i-1]"', "", [4, 5, 6, 7, 8]),
        ('y = """\nu  # the input\n  + 1\n"""', "", [2, 3, 4, 5, 6]),
    ],
)
def test_timing_functions_and_families(equations, tables, expected):
    assert list(outputs(parse(scalar_spec(equations, tables)), RAMP)) == expected


@pytest.mark.parametrize("name", ["int", "E", "gamma", "pi", "dt", "target", "huber", "range", "der", '"µ"'])
def test_any_identifier_is_a_name(name):
    used = name.strip('"')
    spec = parse(scalar_spec(f'{name} = "2*u"\ny = "{used} + {used}(k-1)"', f"[states]\n{name} = 1"))
    assert list(outputs(spec, RAMP)) == [2, 6, 10, 14, 18]


def test_past_targets_and_a_loss():
    spec = parse(scalar_spec('y = "target(y)(k-1) + u"', '[loss]\ny = "abs(y - target(y)) + u(k-1)"'))
    result = run(spec, RAMP[:3], y=np.array([[10.0], [np.nan], [20.0]]))
    assert list(np.ravel(result.outputs)) == [1, 12, 15]
    assert result.value == 9 + (5 + 2)


def test_memories_are_states_then_outputs_targets_and_inputs_and_only_those_needed():
    equations = """
        y = "u(k-3) + target(y)(k-2) + y(k-1) + a(k-1) + b"
        a = "u"
        "b(k+1)" = "b(k-1)"
        idle = "u"
        unread = "idle(k-1) + u(k-9)"
    """
    spec = parse(scalar_spec(equations, "[states]\nidle = 1\nb = 1\na = 1"))
    assert [(memory.name, memory.label, memory.depth) for memory in spec.memories] == [
        ("b(k+1)", "b", 2),
        ("a", "a", 1),
        ("y", "y", 1),
        ("target(y)", "target(y)", 2),
        ("u", "u", 3),
    ]
    values = {equation.name: equation.value for equation in spec.equations}
    assert set(values) == {"y", "a", "b", "b(k+1)", "target(y)"}
    assert isinstance(values["b"], Taps)


OSCILLATOR = """
sample_time = 0.5
substeps = {substeps}
inputs.u = 1
outputs = {{ p = 1, a = 1 }}
states.v = 1
[equations]
"der(p)" = "v"
"der(v)" = "force"
force = "push - 2*p - 0.3*v"
push = "u(k-1) + dt"
a = "der(v)"
"""


@pytest.mark.parametrize("substeps", [1, 3])
def test_continuous_states_take_runge_kutta_steps(substeps):
    spec = parse(OSCILLATOR.format(substeps=substeps), sample_time=0.1)
    system = np.array([[0, 1, 0], [-2, -0.3, 1], [0, 0, 0]])
    step = sum(np.linalg.matrix_power(system * 0.1 / substeps, n) / math.factorial(n) for n in range(5))
    step = np.linalg.matrix_power(step, substeps)
    np.testing.assert_allclose(step, expm(0.1 * system), atol=1e-6)
    state, expected = np.zeros(3), []
    for previous in range(5):
        state[2] = previous + 0.1
        expected.append([state[0], system[1] @ state])
        state = step @ state
    np.testing.assert_allclose(outputs(spec, RAMP), expected, rtol=1e-12)
    assert spec.sample_time == 0.1
    assert parse(OSCILLATOR.format(substeps=1)).sample_time == 0.5


@pytest.mark.parametrize(
    ("declaration", "center", "spread"),
    [
        ("[2]", (0,), 0.2),
        ("{ shape = [], init = 0.5 }", (0.5,), 0),
        ('{ shape = [2, 2], init = [[1, 2], [3, "n"]] }', (1, 2, 3, 4), 0),
        ('{ shape = [2], init = { uniform = "1/sqrt(n)" } }', (0,), 0.5),
        ("{ shape = [3, 2], init = { identity = 2, uniform = 0.1 } }", (2, 0, 0, 2, 0, 0), 0.1),
        ("{ shape = [2, 3], init = { identity = 2 } }", (2, 0, 0, 0, 2, 0), 0),
        ("{ init = 0.5 }", (0.5,), 0),
        ("{ init = [[1, 2, 3], [4, 5, 6]] }", (1, 2, 3, 4, 5, 6), 0),
        ('{ shape = [2], init = { uniform = [-1, "n"] } }', (1.5,), 2.5),
        ("{ shape = [], min = 1, max = inf }", (1.2,), 0.2),
        ("{ shape = [], min = 0, max = 0.1 }", (0.05,), 0.05),
    ],
)
def test_initial_values(declaration, center, spread):
    (parameter,) = parse(
        scalar_spec('y = "u"', f"[sizes]\nn = 4\n[parameters]\na = {declaration}")
    ).parameters
    assert (parameter.center, parameter.spread) == (center, spread)


def test_settings_and_the_long_form():
    table = "[parameters]\na = { shape = [], init = 0.5, min = 0, max = 1, fixed = true, stage = 2 }"
    spec = parse(scalar_spec('y = "a*u"', table, top="physical = true\nformat = 1"))
    (a,) = spec.parameters
    assert (a.lower, a.upper, a.fixed, a.stage, spec.physical) == (0, 1, True, 2, True)


def test_sizes_follow_an_override():
    text = scalar_spec('y = "u"', '[sizes]\nwide = "2*n"\nn = 3')
    assert parse(text, sizes={"n": np.int64(5)}).sizes == {"wide": 10, "n": 5}


def test_function_arguments_are_shared():
    spec = parse(scalar_spec(f'y = "{"f(" * 40}u{")" * 40}"', '[functions]\n"f(x)" = "x * x"'))
    assert len(needs_first([spec.equations[0].value], operands_of)) == 41


def test_a_long_chain_of_equations_in_reverse_order():
    chain = "\n".join(f'x{n} = "x{n - 1}"' for n in range(2000, 0, -1))
    spec = parse(scalar_spec(f'y = "x2000"\n{chain}\nx0 = "u"'))
    assert [equation.name for equation in spec.equations] == [*(f"x{n}" for n in range(2001)), "y"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("ending", [".toml", ".TOML.txt"])
def test_a_file_saved_on_windows(tmp_path, encoding, ending):
    # Nothing in the first 300 kB tells UTF-8 from cp1252.
    text = "#" * (300_000 if encoding == "utf-8" else 0) + scalar_spec('y = "u"  # Größe – 5 €')
    path = tmp_path / f"2nd cell{ending}"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert (load(path).source, load(str(path)).name) == (text, "spec_2nd_cell")


def test_a_key_of_several_names_takes_rows_or_elements():
    equations = '"a, b" = "split([1, 2, 3, 4] * u, 2)"\n"p(k+1), q" = ["sum(a)", "b[1]"]\ny = "p + 10 * q"'
    assert outputs(parse(scalar_spec(equations, "[states]\np = 1")), [[1], [2]]).tolist() == [40, 83]


def test_constants_may_be_vectors_and_matrices():
    constants = '[constants]\nA = [[0.5, "g"], [0, -1]]\ng = 2\nb = "A.T @ [1, 1]"'
    assert outputs(parse(scalar_spec('y = "dot(b, A[:, 1]) * u"', constants)), [[3]]) == 3 * (0.5 * 2 - 1)


@pytest.mark.parametrize(
    ("equation", "read", "top"),
    [
        ('M = "R @ M(k-1) + outer([1, 2], [u, 1, 0])"', "M + M(k-2)", ""),
        ('"M(k+1)" = "R @ M + outer([1, 2], [u, 1, 0])"', "M(k+1) + M(k-1)", ""),
        ('"der(M)" = "R @ M + outer([1, 2], [u, 1, 0])"', "M + der(M)", "sample_time = 0.1"),
    ],
)
def test_a_matrix_state_is_its_rows_laid_end_to_end(equation, read, top):
    def simulate(equation, read, shape):
        tables = f"[constants]\nR = [[0.5, 1], [-1, 0]]\n[states]\nM = {shape}"
        return run(parse(scalar_spec(f'{equation}\ny = "[1, 3] @ ({read}) @ [1, 5, 2]"', tables, top)), RAMP)

    key, value = equation.split(" = ")
    value = re.sub(r"M(\(k-1\))?", r"reshape(\g<0>, 2, 3)", value.strip('"'))
    flat = simulate(f'{key} = "reshape({value}, 6)"', f"reshape({read}, 2, 3)", 6)
    matrix = simulate(equation, read, [2, 3])
    assert flat.outputs.any() and np.array_equal(matrix.outputs, flat.outputs)
    assert np.array_equal(matrix.state, flat.state)


def test_a_specs_own_names_come_before_later_functions():
    tables = '[functions]\n"cat(x)" = "2 * x"\n"var(x)" = "3 * x"\n[constants]\nsplit = 5\nF = [[7]]'
    assert (
        outputs(parse(scalar_spec('y = "cat(var(u)) * split + std([0, 2]) + F.T[0]"', tables)), [[1]]) == 38
    )


def test_names_are_equal_in_any_normal_form_but_not_in_any_case():
    sizes = '[sizes]\n"e\u0301" = 1\n"\u00b5" = 2\nn = 3\nN = 4'
    spec = parse(scalar_spec('y = "\u00e9 + 10*\u03bc + 100*n + 1000*N"', sizes), sizes={"\u00b5": 5})
    assert outputs(spec, [[0]]) == 4351
