"""The learners against NumPy versions of their equations."""

import copy
import functools

import numpy as np
import pytest

import rnngen
from rnngen.errors import DataError, FileError, OptionError
from rnngen.spec import parse
from tests.support.online_reference import Kalman, Recursion, descent, learn, signals
from tests.support.paths import EXAMPLES
from tests.support.random_specs import random_spec

SIGMOID = EXAMPLES / "adaptive_sigmoid.toml"
LINEAR = """
name = "regression"
[sizes]
n = 5
[inputs]
u = "n"
[outputs]
y = 1
[parameters]
w = { shape = ["n"], init = 0 }
[equations]
y = "dot(w, u)"
"""
SPECS = {
    "regression": LINEAR,
    "robust": LINEAR + '[loss]\ny = "huber(y - target(y), 0.1)"',
    "negative": LINEAR + '[loss]\ny = "(y - target(y))**2 - 1"',
    **{f"random{seed}": random_spec(seed) for seed in range(3)},
}
SIZES = {
    "grnn": {"nu": 2, "ny": 2, "nh": 3, "lags": 2},
    "frnn": {"nh": 17},
    "lstm": {"nh": 2, "layers": 2},
    "prnn": {"modules": 3, "post": 2},
}
LEARNERS = {
    "rtrl": ("rtrl", {"rate": 0.1}),
    "adaptive": ("rtrl", {"rate": 0.1, "rho": 0.01, "adapt": "each", "second_order": {"C": 0.01}}),
    "factored": ("ekf", {"p": 2.0, "r": [0.5, 2.0]}),
    "dense": ("ekf", {"p": 2.0, "q": 0.01, "r": [0.5, 2.0]}),
    "noisy": ("ekf", {"p": 2.0, "q": 0.01, "r": [0.5, 2.0], "factored": True}),
}


@functools.cache
def network(name, dtype="float64"):
    if name in SPECS:
        return rnngen.compile(parse(SPECS[name]), dtype=dtype)
    return rnngen.compile(name, sizes=SIZES.get(name), dtype=dtype)


def learner_of(kind, dtype="float64"):
    method, options = LEARNERS[kind]
    return rnngen.online(network("grnn", dtype), None, method, **options)


def assert_close(actual, expected, tolerance=1e-11):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def assert_learns_like(learner, update, steps=40, tolerance=1e-11):
    net, w = learner.net, learner.w
    u, y = signals(net, steps)
    outputs, last = learn(net.spec, w, u, y, update)
    assert np.abs(last - w).max() > 1e-3
    assert_close(learner.run(u=u, y=y), outputs, tolerance)
    assert_close(learner.w, last, tolerance)


@pytest.mark.parametrize(
    "name",
    ["grnn", "frnn", "lrnn", "lstm", "narx_teacher", "prnn", "parallel", "random0", "random1", "random2"],
)
def test_rtrl_descends_the_loss(name):
    assert_learns_like(rnngen.online(network(name), rate=0.02), descent(0.02), steps=20)


@pytest.mark.parametrize("kind", ["factored", "dense", "noisy"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-4)])
def test_the_filter_is_the_textbook_one(kind, dtype, tolerance):
    learner, options = learner_of(kind, dtype), LEARNERS[kind][1]
    assert learner.native.plan.covariance == kind
    reference = Kalman(learner.net.n_weights, options["p"], options.get("q", 0), options["r"])
    assert_learns_like(learner, reference, tolerance=tolerance)
    assert_close(learner.covariance, reference.P, tolerance)


def test_the_filter_on_a_linear_model_is_least_squares():
    net = network("regression")
    u, y = signals(net, 500, gaps=False)
    learner = rnngen.online(net, method="ekf", p=100.0, r=0.5)
    learner.run(u, y)
    covariance = np.linalg.inv(u.T @ u / 0.5 + np.eye(5) / 100)
    assert_close(learner.covariance, covariance)
    assert_close(learner.w, covariance @ u.T @ y[:, 0] / 0.5)


def test_the_filter_measures_each_square_of_the_loss():
    net = rnngen.compile("prnn", sizes={"nu": 0, "modules": 3, "post": 2})
    # The same network, with each module's prediction as an output that the oracle differentiates.
    source = net.spec.source.replace('y = "ny"\n', 'y = "ny"\nall = "modules"\n', 1)
    source = source.replace("\n[loss]", '\nall = "concat(z[i][0] for i in range(1, modules+1))"\n[loss]')
    recursion = Recursion(parse(source, sizes={"nu": 0, "modules": 3, "post": 2}))
    learner = rnngen.online(net, method="ekf", p=1.0, r=0.5)
    w, s = learner.w, signals(net, 30, gaps=False)[1][:, 0]
    kalman = Kalman(len(w), np.r_[np.ones(len(w) - 1), 0], 0, 0.5 / 0.9 ** np.array([0, 0, 1, 2]))
    for k in range(len(s)):
        outputs, H, _ = recursion.step(w, np.empty(0), np.r_[s[k], np.zeros(3)])
        sample = k - np.array([0, 0, 1, 2])
        begun = sample >= -1  # the first input, a zero, counts as sample -1
        w = w + kalman((np.r_[s, 0][sample] - outputs) * begun, H * begun[:, None])
    learner.run(y=s)
    assert_close(learner.w, w)


def test_the_filter_follows_a_loss_that_is_no_sum_of_squares():
    u = np.random.default_rng(0).normal(size=(2000, 5))
    y = u.sum(axis=1)
    y[50::50] += 100
    errors = {}
    for name in ("regression", "robust"):
        learner = rnngen.online(network(name), method="ekf")
        learner.run(u, y)
        errors[name] = np.abs(learner.w - 1).max()
    assert errors["robust"] < 0.02 < 0.2 < errors["regression"]
    with pytest.raises(rnngen.DivergenceError, match="never negative"):
        rnngen.online(network("negative"), method="ekf").run(u, y)


@pytest.mark.parametrize("options", [{}, {"q": 1e-6}, {"q": 1e-6, "factored": True}])
def test_the_covariance_stays_positive_over_ten_million_steps_in_float32(options):
    random = np.random.default_rng(0)
    # One direction is never excited, and another barely is.
    u = random.normal(size=(100_000, 3)) @ [[1, 0, 1, 1, 0], [0, 1, 1, 1, 1], [0, 0, 0, 1e-3, 0]]
    u, y = u.astype("float32"), (u.sum(axis=1) + 0.01 * random.normal(size=len(u))).astype("float32")
    learner = rnngen.online(network("regression", "float32"), method="ekf", p=100.0, r=1e-2, **options)
    for _ in range(100):
        predicted = learner.run(u, y)
    covariance = learner.covariance
    assert learner.samples == 10**7 and (covariance == covariance.T).all()
    assert np.linalg.eigvalsh(covariance).min() > 0
    assert np.std(predicted[:, 0] - y) < 0.011


def fir_by_hand(x, y, w, rate, rho=0, each=False, theta=0, zeta=0, second_order=0):
    """Equations (12.5) to (12.10)."""
    w, gain, amplitude, before, echo = w[:-2], w[-2], w[-1], 0 * w[:-2], 0 * w[:-2]
    for k, target in enumerate(y):
        taps = np.r_[x[k::-1], np.zeros(3)][:4]
        v = w @ taps
        s = 1 / (1 + np.exp(-gain * v))
        slope, bend = s * (1 - s), s * (1 - s) * (1 - 2 * s)
        by_v, by_gain = amplitude * gain * slope, amplitude * v * slope
        e = target - amplitude * s
        r = e * by_v * taps
        rate = rate + rho * (r * before if each else r @ before)
        change = theta * e * by_gain + second_order * r @ echo
        echo = rate * (e * amplitude * (slope + gain * v * bend) - by_gain * by_v) * taps
        w, gain, amplitude, before = w + rate * r, gain + change, amplitude + zeta * e * s, r
    return np.r_[w, gain, amplitude], rate


@pytest.mark.parametrize(
    "scheme",
    [
        {"theta": 0.2, "zeta": 0.05},
        {"rho": 0.5},
        {"rho": 0.5, "each": True, "theta": 0.2},
        {"second_order": 5.0},
    ],
)
def test_adaptive_rates_and_gains_follow_the_chapter(scheme):
    net = network("fir")
    w, (u, y) = net.init(1), signals(net, 300, gaps=False)
    options = {"rate": {"*": 0.5, "gain": scheme.get("theta", 0), "amplitude": scheme.get("zeta", 0)}}
    if "rho" in scheme:
        options |= {"rho": scheme["rho"], "adapt": "each" if "each" in scheme else "shared"}
    learner = rnngen.online(net, w, second_order={"gain": scheme.get("second_order", 0)}, **options)
    learner.run(u, y)
    weights, rate = fir_by_hand(u[:, 0], y[:, 0], w, 0.5, **scheme)
    assert np.abs(weights - fir_by_hand(u[:, 0], y[:, 0], w, 0.5)[0]).max() > 1e-4
    assert_close(learner.w, weights)
    assert_close(learner.rate[:4], rate)


def test_the_second_order_update_goes_through_the_recursion():
    net, rate, theta = network("parallel"), 1e-7, 1e3
    w, (u, y) = 3 * net.init(0), signals(net, 8, gaps=False)
    y[:-2] = np.nan  # so only the last two samples update
    learner = rnngen.online(net, w, rate={"*": rate, "gain": 0}, second_order={"gain[1]": theta})
    learner.run(u, y)
    gains = np.concatenate([np.full(p.size, p.name) for p in net.spec.parameters])
    unit, learns = 1.0 * (gains == "gain[1]"), ~np.char.startswith(gains, "gain")
    mixed = net.objective(u[:-1], y[:-1]).hvp(w, unit)
    y[-2] = np.nan
    gradient = net.objective(u, y).value_and_grad(w)[1]
    assert (learner.w - w) @ unit == pytest.approx(theta * rate * (gradient * learns) @ mixed, rel=1e-4)


def test_adaptive_rates_stay_in_their_range():
    learner = rnngen.online(network("fir"), rate=0.5, rho=1e6, adapt="each", rate_range=(0.5, 2))
    seen = set()
    for u, y in zip(*signals(learner.net, 50), strict=True):
        learner.run(u, y)
        seen |= set(learner.rate)
    assert (min(seen), max(seen)) == (0.25, 1.0)


@pytest.mark.parametrize("a", [0, 0.4, 1 - 1e-12, 1])
def test_the_adaptive_sigmoid(a):
    net, x = rnngen.compile(SIGMOID, sizes={"lags": 1}), np.array([-30, -1.5, -1, -0.7, 0, 0.2, 1, 2.5])
    inside = np.abs(x) <= a
    z = (np.abs(x) - a) / (1 - a) if a < 1 else np.full(len(x), 1e3)
    t = np.tanh(z)
    value = np.where(inside, x, np.sign(x) * ((1 - a) * t + a))
    by_x = np.where(inside, 1, 1 - t**2)
    by_a = np.where(inside, 0, np.sign(x) * (1 - t + (z - 1) * (1 - t**2)))
    objective, w = net.objective(x, value + 1), np.array([1, a])
    assert_close(net.simulate(w, x)[:, 0], value)
    assert_close(objective.jacobian(w), np.c_[by_x * x, by_a])
    assert np.isfinite(objective.hvp(w, np.ones(2))).all()
    for k in range(len(x)):
        learner = rnngen.online(net, w, rate=0.1)
        learner.run(x[k], value[k] + 1)
        assert_close(learner.w, [1 + 0.1 * by_x[k] * x[k], np.clip(a + 0.1 * by_a[k], 0, 1)])


@pytest.mark.parametrize("kind", LEARNERS)
def test_any_split_gives_the_same_bits_even_through_a_file(kind, tmp_path):
    whole, split = learner_of(kind), learner_of(kind)
    u, y = signals(whole.net, 200)
    outputs = []
    for number, rows in enumerate(np.split(np.arange(200), [0, 1, 2, 7, 70, 71])):
        outputs.append(split.run(u[rows], y[rows]))
        split.save(tmp_path / "learner")
        split = rnngen.Learner.load(tmp_path / "learner") if number % 3 else copy.deepcopy(split)
    assert (np.concatenate(outputs) == whole.run(u, y)).all()
    assert (split.w == whole.w).all() and split.samples == 200


@pytest.mark.parametrize("kind", ["adaptive", "noisy"])
def test_a_saved_learner_resumes_at_another_vector_width(kind, tmp_path, monkeypatch):
    learner = learner_of(kind)
    u, y = signals(learner.net, 20)
    learner.run(u, y)
    learner.save(tmp_path / "learner")
    monkeypatch.setenv("RNNGEN_CFLAGS", "-DRNNGEN_VECTOR_BYTES=0")
    assert_close(rnngen.Learner.load(tmp_path / "learner").run(u, y), learner.run(u, y))


def test_a_damaged_or_newer_file_is_refused(tmp_path):
    path = tmp_path / "learner.npz"
    learner_of("rtrl").save(path)
    content, arrays = path.read_bytes(), dict(np.load(path))
    arrays["description"] = np.array(arrays["description"].tobytes().replace(b'"format": 1', b'"format": 2'))
    np.savez(path, **arrays)
    with pytest.raises(FileError, match="newer rnngen"):
        rnngen.Learner.load(path)
    learner_of("rtrl").save(path)
    np.savez(path, **dict(np.load(path)) | {"memory.state": arrays["memory.state"] * 1j})
    with pytest.raises(FileError, match="complex"):
        rnngen.Learner.load(path)
    version = content.index(b"PK\1\2") + 6  # of zip, that the first member needs
    for damaged in (
        b"",
        b"u,y\n1,2\n",
        content[:version] + b"\xff" + content[version + 1 :],
        content[:-100],
        content[:500] + content[600:],
    ):
        path.write_bytes(damaged)
        with pytest.raises(FileError):
            rnngen.Learner.load(path)


def test_without_targets_it_only_simulates():
    learner = learner_of("dense")
    w, covariance, (u, _) = learner.w, learner.covariance, signals(learner.net, 20)
    outputs, state = learner.net.simulate(w, u, return_state=True)
    assert_close(learner.run(u), outputs)
    assert_close(learner.state, state)
    assert (learner.w == w).all() and (learner.covariance == covariance).all()


def test_divergence_names_its_sample_and_keeps_the_last_weights():
    u, y = signals(network("regression"), 1000)
    learner, witness = (rnngen.online(network("regression"), rate=100.0) for _ in range(2))
    learner.run(u[:10], y[:10])
    with pytest.raises(rnngen.DivergenceError) as caught:
        learner.run(u[10:], y[10:])
    sample = caught.value.sample
    assert f"sample {sample} " in str(caught.value) and learner.samples == sample > 10
    assert (witness.run(u[:sample], y[:sample])[10:] == caught.value.outputs).all()
    assert np.isfinite(learner.w).all() and (learner.w == witness.w).all()


@pytest.mark.parametrize(
    ("u", "y", "message"),
    [
        ([[0, 0], [0, np.nan]], np.ones((2, 2)), "u is nan at step 1, column 1"),
        (np.ones((2, 2)), [[0, 0], [np.inf, 0]], "y is inf at step 1, column 0"),
        (np.ones((3, 2)), np.ones((2, 2)), "y has 2 steps, but u has 3"),
        (np.ones((2, 3)), np.ones((2, 2)), "u must be one sequence"),
        (None, np.ones((2, 2)), "needs u"),
    ],
)
def test_bad_samples_change_nothing(u, y, message):
    learner = learner_of("rtrl")
    with pytest.raises(DataError, match=message):
        learner.run(u, y)
    assert learner.samples == 0 and (learner.w == learner.net.init()).all() and not learner.state.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lms"}, "method must be"),
        ({"rate": -1}, "rate must be zero or more"),
        ({"rate": "fast"}, "rate must be a number"),
        ({"rate": [1, 2]}, "rate must be one number or"),
        ({"rate": {"D": 1}}, "parameters of grnn are A, B, C"),
        ({"p": 1}, "rtrl has no option p"),
        ({"adapt": "each"}, "needs rho"),
        ({"second_order": 1}, "32 weights at most"),
        ({"method": "ekf", "r": 0}, "r must be above zero"),
        ({"method": "ekf", "q": np.nan}, "q must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(OptionError, match=message):
        rnngen.online(network("grnn"), **options)


def test_a_learner_too_large_for_memory_is_refused():
    with pytest.raises(OptionError, match="past the limit"):
        rnngen.online(rnngen.compile("grnn", sizes={"nh": 200}), method="ekf")
