"""linearize and to_casadi, against the compiled network, hand-derived results and each other."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import rnngen
from rnngen import spec as specs
from rnngen.model import Scaling
from tests.support.paths import EXAMPLES
from tests.support.random_specs import random_spec

EXAMPLE = EXAMPLES / "mpc.py"
PENDULUM = """
physical = true
sample_time = 0.05
[inputs]
torque = 1
[outputs]
angle = 1
[states]
speed = 1
[equations]
"der(angle)" = "speed"
"der(speed)" = "torque - 4 * sin(angle) - 0.5 * speed"
"""


@pytest.fixture
def ca():
    return pytest.importorskip("casadi")


def scaled_model(spec, seed=0, dtype="float64"):
    random, net = np.random.default_rng(seed), rnngen.compile(spec, dtype=dtype)
    inputs, outputs = (
        Scaling(random.normal(size=n), random.uniform(0.5, 2, n)) for n in (net.n_inputs, net.n_outputs)
    )
    w = net.init(seed) + 0.1 * random.uniform(size=net.n_weights)
    return rnngen.Model(net, w, input_scaling=inputs, output_scaling=outputs, sample_time=0.1)


def model_of(text):
    net = rnngen.compile(specs.parse(text, "plant.toml"))
    return rnngen.Model(net, net.init())


def scalar_model(following, y="x", n=1):
    return model_of(
        f"[inputs]\nu = 1\n[outputs]\ny = {n}\n[states]\nx = {n}\n"
        f'[equations]\n"x(k+1)" = "{following}"\ny = "{y}"'
    )


def static_model(y, n=1):
    return model_of(f'[inputs]\nu = {n}\n[outputs]\ny = {n}\n[equations]\ny = "{y}"')


def matrix_of(system):
    return np.block([[system.A, system.B], [system.C, system.D]])


@pytest.fixture(scope="module")
def teacher():
    return scaled_model(specs.load("narx_teacher", {"nu": 2, "ny": 3, "lags": 2}))


def test_linearize_matches_differences_of_predict(teacher):
    n = teacher.network.n_state
    point = np.random.default_rng(1).normal(size=n + 2)

    def step(z):
        y, state = teacher.predict(z[None, n:], state=z[:n], return_state=True)
        return np.append(state, y)

    system = teacher.linearize(point[n:], point[:n])
    differences = [(step(point + move) - step(point - move)) / 2e-5 for move in 1e-5 * np.eye(n + 2)]
    assert_allclose(matrix_of(system), np.transpose(differences), atol=1e-9)
    assert_allclose(np.append(system.next_state, system.y), step(point), atol=1e-13)
    assert system.dt == 0.1


def test_a_labelled_input_goes_by_its_labels(teacher):
    pd = pytest.importorskip("pandas")
    for u in (pd.Series({"u2": -0.4, "u1": 0.3}), pd.Series([0.3, -0.4])):
        assert teacher.linearize(u).u.tolist() == [0.3, -0.4]
    with pytest.raises(rnngen.Error, match="needs the columns u1, u2"):
        teacher.linearize(pd.Series({"valve": -0.4, "pump": 0.3}))


def test_scipy_follows_the_model_near_its_operating_point(teacher):
    system = teacher.linearize({"u2": -0.4, "u1": 0.3})
    assert_allclose(system.y, teacher.predict(np.tile([0.3, -0.4], (500, 1)))[-1], atol=1e-12)
    wiggle = 1e-5 * np.random.default_rng(2).normal(size=(50, 2))
    _, y, _ = signal.dlsim(system, wiggle)
    assert_allclose(y, teacher.predict(system.u + wiggle, state=system.state) - system.y, atol=1e-10)
    assert np.abs(y).max() > 1e-7
    assert len((system.to_ss() + signal.StateSpace(*list(system)[:4], dt=0.1)).A) == 2 * len(system.A)


def test_python_control_accepts_it(teacher):
    control = pytest.importorskip("control")
    system = teacher.linearize([0.3, -0.4])
    above, below = (teacher.linearize([0.3 + move, -0.4]).y for move in (1e-5, -1e-5))
    for plant in (control.ss(*system), system.to_control()):
        assert plant.dt == 0.1
        assert_allclose(plant.dcgain()[:, 0], (above - below) / 2e-5, atol=1e-7)
    assert system.to_control().output_labels == ["y1", "y2", "y3"]
    free = model_of('[outputs]\ny = 1\n[equations]\ny = "0.5 * y(k-1)"').linearize(state=[0])
    assert free.to_control().poles() == [0.5]
    assert static_model("3 * u").linearize(1).to_control().dcgain() == 3


def test_pendulum_hangs_stands_and_spins():
    model = model_of(PENDULUM)
    hanging, standing = model.linearize(2.0), model.linearize(2.0, guess=[0, 3])
    assert_allclose([hanging.y[0], standing.y[0]], [np.pi / 6, 5 * np.pi / 6], rtol=1e-12)
    for system in (hanging, standing):
        poles = np.exp(0.05 * np.roots([1, 0.5, 4 * np.cos(system.y[0])]))
        assert_allclose(np.sort_complex(system.poles), np.sort_complex(poles), atol=1e-6)
    with pytest.raises(rnngen.Error, match=r"no equilibrium at u = \[4.5\]"):
        model.linearize(4.5)


def test_equilibria_that_are_unstable_not_isolated_or_badly_scaled():
    assert_allclose(scalar_model("2 * x + u").linearize(3).state, [-3])
    integrator = scalar_model("x + u")
    assert integrator.linearize(0, guess=[5]).state == [5]
    with pytest.raises(rnngen.Error, match="no equilibrium"):
        integrator.linearize(1e-9, guess=[0])
    mixed = scalar_model("[0.9 * x[0] + 1e11 * x[1], 0.999999 * x[1] + 1e-12 * u[0]]", n=2)
    assert_allclose(mixed.linearize(1, guess=[0, 0]).state, [1e6, 1e-6], rtol=1e-8)


def test_no_state_and_no_input():
    static = static_model("u**3").linearize(2)
    assert static.A.shape == (0, 0) and static.dt is True
    assert_allclose(signal.dlsim(static, [1.0, 2.0])[1], [[12], [24]])
    free = model_of('[outputs]\ny = 1\n[equations]\ny = "cos(y(k-1))"').linearize(guess=[1])
    assert free.B.shape == (1, 0)
    assert_allclose([free.y[0], free.A[0, 0]], [np.cos(free.y[0]), -np.sin(free.y[0])])


def test_a_state_wider_than_one_turn_of_directions():
    system = model_of('[inputs]\nu = 1\n[outputs]\ny = 1\n[equations]\ny = "3 * u(k-600)"').linearize(
        1, np.zeros(600)
    )
    assert_allclose(matrix_of(system)[:600], np.eye(600, 601, 1))
    assert_allclose(system.C, 3 * np.eye(1, 600))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs u"),
        ({"u": [1, 2]}, "u must be a vector of length 1"),
        ({"u": np.nan}, "u must be finite"),
        ({"u": {"v": 1}}, "needs the columns u"),
        ({"u": 1, "state": [1, 2]}, "state must be a vector of length 1"),
        ({"u": 1, "state": [1], "guess": [1]}, "not both"),
        ({"u": 1, "state": [0]}, "A is not finite"),
    ],
)
def test_linearize_refuses(arguments, message):
    with pytest.raises(rnngen.Error, match=message):
        scalar_model("sqrt(x) + u").linearize(**arguments)


def casadi_derivatives(ca, step, point, expand=False):
    """The value, the Jacobian by forward and by reverse mode, and the Hessian of the results' sum."""
    z, n = ca.MX.sym("z", len(point)), step.size1_in(0)
    step = step.expand() if expand else step
    value = ca.vertcat(*step(*ca.vertsplit(z, [0, n, len(point)])))
    forward = ca.jtimes(value, z, ca.DM.eye(len(point)))
    reverse = ca.jtimes(value, z, ca.DM.eye(value.numel()), True).T
    results = ca.Function("f", [z], [value, forward, reverse, ca.hessian(ca.sum1(value), z)[0]])(point)
    return [result.full() for result in results]


CASES = [
    *[(name, {"nu": 2, "ny": 2}) for name in specs.builtin_names()],
    ("lstm", {"layers": 2}),
    ("grnn", {"nu": 0, "lags": 3}),
    ("fir", {"lags": 1}),
    *[(seed, None) for seed in range(20, 40)],
]


@pytest.mark.parametrize(("name", "sizes"), CASES, ids=str)
def test_casadi_matches_linearize(ca, name, sizes):
    spec = specs.parse(random_spec(name), "random.toml") if sizes is None else specs.load(name, sizes)
    model, n = scaled_model(spec), spec.n_state
    point = np.random.default_rng(3).uniform(-1, 1, n + spec.n_inputs)
    value, forward, reverse, hessian = casadi_derivatives(ca, model.to_casadi(), point)
    system = model.linearize(point[n:], point[:n])
    assert_allclose(value[:, 0], np.append(system.next_state, system.y), atol=1e-12)
    assert_allclose(forward, matrix_of(system), atol=1e-11)
    assert_allclose(reverse, matrix_of(system), atol=1e-11)
    move = 1e-6 * np.random.default_rng(4).normal(size=len(point))
    above, below = (
        matrix_of(model.linearize(z[n:], z[:n])).sum(axis=0) for z in (point + move, point - move)
    )
    assert_allclose(hessian @ move, (above - below) / 2, atol=1e-12)


def test_casadi_runs_like_predict(ca, teacher):
    u = np.random.default_rng(5).normal(size=(40, 2))
    states, y = teacher.to_casadi().mapaccum(40)(teacher.state, u.T)
    expected, last = teacher.predict(u, return_state=True)
    assert_allclose(y.full().T, expected, atol=1e-12)
    assert_allclose(states.full()[:, -1], last, atol=1e-12)


def test_casadi_keeps_products_whole(ca):
    small, large = (scaled_model(specs.load("lstm", {"nh": nh})).to_casadi() for nh in (4, 64))
    assert small.n_nodes() == large.n_nodes()


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize(
    ("y", "u", "expected"),
    [
        ("sigmoid(u)", -1000, (0, 0, 0)),
        ("sigmoid(u)", 1000, (1, 0, 0)),
        ("sigmoid(u)", 0, (0.5, 0.25, 0)),
        ("log(sigmoid(u))", -50, (-50, 1, 0)),
        ("softplus(u)", 1000, (1000, 1, 0)),
        ("softplus(u)", -1000, (0, 0, 0)),
        ("softplus(u)", 0, (np.log(2), 0.5, 0.25)),
        ("1 / (1 + exp(-u))", -1000, (0, 0, 0)),
        ("where(u > 0, u * tanh(log(u)), u**2)", -3, (9, -6, 2)),
        ("where(u > 0, u**1.7 + u**u, u**2)", -3, (9, -6, 2)),
        ("where(u == 0, 1 + u, sin(u) / u)", 0, (1, 1, 0)),
        ("where(u > 0, dot(concat(sqrt(u), u), concat(u, 1)), u)", -1, (-1, 1, 0)),
        ("where(u > 0, u * log(-1 - sum(u(k-1))**2), 2 * u)", -1, (-2, 2, 0)),
        ("sqrt(max(u, 0)) + u", -1, (-1, 1, 0)),
        ("sum(u**[0, 1, 2])", 0, (1, 1, 2)),
        ("relu(u)", 0, (0, 0, 0)),
        ("min(exp(u), 5)", 1000, (5, 0, 0)),
    ],
)
def test_casadi_derivatives_stay_finite(ca, y, u, expected, expand):
    step = static_model(y).to_casadi()
    point = np.append(np.zeros(step.size1_in(0)), u)
    value, forward, reverse, hessian = casadi_derivatives(ca, step, point, expand)
    assert np.isfinite([forward, reverse]).all() and np.isfinite(hessian).all()
    found = [part[-1, -1] for part in (value, forward, reverse, hessian)]
    assert_allclose(found, [expected[0], expected[1], expected[1], expected[2]], atol=1e-14)


@pytest.mark.parametrize("y", ["log(u)", "tanh(sqrt(u))", "min(log(u), 1)", "max(1, log(u))"])
def test_casadi_hides_no_nan_in_a_branch_that_is_taken(ca, y):
    assert np.isnan(float(static_model(y).to_casadi()([], -1)[1]))


def test_predictive_control_with_ipopt_and_an_exact_hessian(ca):
    controller = runpy.run_path(str(EXAMPLE))["controller"]
    model = model_of(PENDULUM)
    decide, solver = controller(model, horizon=25, lowest=-3, highest=3, smoothing=0.01)
    state, u, moves = model.state, 0.0, []
    for _ in range(70):
        u = decide(state, u, 0.5)
        assert solver.stats()["success"] and solver.stats()["n_call_nlp_hess_l"] > 0
        y, state = model.predict([[u]], state=state, return_state=True)
        moves.append(u)
    assert_allclose([y[0, 0], u], [0.5, 4 * np.sin(0.5)], atol=1e-3)
    assert max(moves) == pytest.approx(3, abs=1e-5)


def test_the_other_tools_are_optional():
    script = """
import sys
class Absent:
    def find_spec(name, *_):
        if name in ("torch", "casadi", "control"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
import rnngen
net = rnngen.compile("linear")
model = rnngen.Model(net, net.init())
for call in (lambda: rnngen.from_torch(None), model.to_casadi, model.linearize(0, model.state).to_control):
    try:
        call()
    except rnngen.Error as error:
        print(str(error).split(": ")[1])
"""
    lines = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert lines.splitlines() == [f"pip install {name}" for name in ("torch", "casadi", "control")]
