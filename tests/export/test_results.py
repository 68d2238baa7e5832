"""What exported models compute, against the oracle and against Python's own calls."""

import numpy as np
import pytest
from scipy.signal import lfilter

import rnngen
from rnngen.learning.tuning import trained_options
from rnngen.model import StatePrior
from tests.support.exported import Exported, inputs_for, make_model, oracle
from tests.support.grey_box import first_order
from tests.support.random_specs import random_spec

CASES = {
    "bands": ("lstm", {"nh": 29, "nu": 2, "ny": 3}),
    "scratch": ("gru", {"nh": 70, "layers": 2}),
    "rings": ("narx", {"nu": 2, "ny": 3, "lags": 40}),
    "padded rings": ("lrnn", {"lags": 3}),
    "no input": ("fir", {"nu": 0}),
    **{f"random {seed}": (random_spec(seed), None) for seed in (1, 2)},
}
DELAY = """
name = "echo"
[inputs]
u = 1
[outputs]
y = 1
[states]
a = 1
b = 1
[parameters]
g = { shape = [], init = 0.7 }
[equations]
a = "u + exp(-g) * a(k-5000)"
b = "a(k-1)"
y = "b(k-1) + u(k-3)"
"""


@pytest.mark.parametrize("case", CASES)
def test_steps_blocks_and_jacobians_are_right(case, tmp_path):
    model = make_model(*CASES[case])
    c, u = Exported(model, tmp_path, jacobians=True), inputs_for(model, 90)
    expected, last = oracle(model, u)
    state, other = c.started(), c.started()
    y, _ = c.by_samples(c.step, state, u)
    np.testing.assert_allclose(y, expected, rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(c.flat(state), last, rtol=1e-11, atol=1e-11)

    # A second instance runs between the blocks, and changes nothing.
    state, blocks = c.started(), []
    for block in np.split(u, [0, 1, 8, 49]):
        blocks.append(c.outputs(block, state))
        c.outputs(u[:5] / 2, other)
    assert np.concatenate(blocks).tobytes() == y.tobytes()

    c.set_state(state, last)
    np.testing.assert_allclose(c.outputs(u, state), oracle(model, u, state=last)[0], rtol=1e-11, atol=1e-11)

    linear, system = c.struct("linear"), model.linearize(u[0], last)
    c.jacobians(last, u[0], linear)
    start = 0
    for part in (system.next_state, system.y, system.A, system.B, system.C, system.D):
        np.testing.assert_allclose(linear[start:][: part.size], part.ravel(), rtol=1e-9, atol=1e-11)
        start += np.prod(np.maximum(part.shape, 1))


def test_a_teacher_forced_model_takes_measurements_with_gaps(tmp_path):
    model = make_model("narx_teacher", {"ny": 2, "lags": 3})
    c, u = Exported(model, tmp_path), inputs_for(model, 40)
    measured = np.random.default_rng(1).normal(4, 1, (40, 2))
    measured[5, 0] = measured[20:25] = np.nan
    y, _ = c.by_samples(c.step_measured, c.started(), u, measured)
    np.testing.assert_allclose(y, oracle(model, u, measured)[0], rtol=1e-12)
    np.testing.assert_allclose(c.outputs(u), oracle(model, u)[0], rtol=1e-12)


def test_a_long_delay_costs_its_memory_once_and_no_arithmetic(tmp_path):
    model = make_model(DELAY)
    c, u = Exported(model, tmp_path), inputs_for(model, 12_000)
    np.testing.assert_allclose(c.outputs(u), model.predict(u), rtol=1e-12, atol=1e-12)
    assert c.report.ram["m_state"] < 8 * 5100
    assert sum(c.report.operations.values()) < 10


def test_float32_loses_only_the_rounding_of_a_large_offset(tmp_path):
    model = make_model("statespace", {"nu": 2, "ny": 8}, offset=1e5)
    c, u = Exported(model, tmp_path, dtype="float32"), inputs_for(model, 300, np.float32)
    y, expected = c.outputs(u), oracle(model, u)[0]
    assert (np.abs(y - expected) <= 0.501 * np.spacing(y)).all()


def test_settle_finds_the_operating_point_or_says_that_it_has_not(tmp_path):
    model = make_model("narx", {"lags": 4})
    c, u, y = Exported(model, tmp_path), inputs_for(model, 1)[0], np.empty(1)
    assert c.settle(c.started(), u, y, 6) == 0
    state, point = c.started(), model.linearize(u)
    assert c.settle(state, u, y, 10_000) == 1
    np.testing.assert_allclose([*y, *c.flat(state)], [*point.y, *point.state], atol=1e-9)


@pytest.mark.parametrize(
    ("method", "options"), [("rtrl", {"rate": 0.05}), ("ekf", {"p": 1.0, "q": 1e-4, "r": 0.5})]
)
def test_the_exported_learner_is_the_online_one(method, options, tmp_path):
    model = make_model("grnn", {"nh": 3, "ny": 2})
    c, u = Exported(model, tmp_path, learn=method, **options), inputs_for(model, 200)
    measured = oracle(model, u)[0] + 0.5
    measured[7, 0] = np.nan
    online = rnngen.online(model.network, model.w, method, **options)
    online.state = model.state
    expected = online.run(model.input_scaling.to_inner(u), model.output_scaling.to_inner(measured))

    learner, w = c.struct("learner"), np.empty_like(model.w)
    c.learner_reset(learner)
    y, results = c.by_samples(c.learn, learner, u, measured)
    c.get_weights(learner, w)
    assert set(results) == {1}
    np.testing.assert_allclose(y, model.output_scaling.to_physical(expected), rtol=1e-9)
    np.testing.assert_allclose(w, online.w, atol=1e-9)
    assert np.abs(y - measured)[-20:].max() < 0.1

    before = learner.tobytes()
    assert c.learn(learner, np.array([np.nan]), measured[0], y[0]) == 0
    assert learner.tobytes() == before and np.isnan(y[0]).all()
    c.set_weights(learner, w)
    trained = rnngen.Model(
        model.network, w, input_scaling=model.input_scaling, output_scaling=model.output_scaling
    )
    y, _ = c.by_samples(c.learn, learner, u, [None] * len(u))
    np.testing.assert_allclose(y, oracle(trained, u, state=model.state)[0], rtol=1e-10)


@pytest.mark.parametrize("case", [("gru", {"nh": 3}), ("narx_teacher", {"ny": 2, "lags": 3, "nh": 2})])
def test_a_learners_weights_run_freely_and_leave_it_as_it_is(case, tmp_path):
    model = make_model(*case)
    c, u = Exported(model, tmp_path, learn="rtrl"), inputs_for(model, 100)
    learner, state, w = c.struct("learner"), c.struct("state"), np.empty_like(model.w)
    measured = oracle(model, u)[0] + 1
    c.learner_reset(learner)
    c.by_samples(c.learn, learner, u, measured)
    c.get_weights(learner, w)
    scalings = {"input_scaling": model.input_scaling, "output_scaling": model.output_scaling}
    learnt, before = rnngen.Model(model.network, w, state=model.state, **scalings), learner.tobytes()

    y, _ = c.by_samples(lambda *rest: c.learner_step(learner, *rest), c.started(), u)
    np.testing.assert_allclose(y, oracle(learnt, u)[0], rtol=1e-11)
    assert np.abs(y - c.outputs(u)).max() > 0.1
    block = np.empty_like(y)
    c.learner_run(learner, c.started(), len(u), u, block)
    assert block.tobytes() == y.tobytes()
    if model.reads_targets:
        y, _ = c.by_samples(lambda *rest: c.learner_step_measured(learner, *rest), c.started(), u, measured)
        np.testing.assert_allclose(y, oracle(learnt, u, measured)[0], rtol=1e-11)

    c.learner_branch(learner, state)
    c.learner_run(learner, state, len(u), u, block)
    assert learner.tobytes() == before
    np.testing.assert_allclose(block, c.by_samples(c.learn, learner, u, [None] * len(u))[0], rtol=1e-11)


def lag(pole, u_unit=1.0, y_unit=1.0, physical=False):
    """The right model of a first-order plant, and a record in which its gain rises late, by half."""
    hold, random = round(2 / (1 - pole)), np.random.default_rng(0)
    u = random.uniform(-1, 1, 60_000 // hold).repeat(hold)
    y = y_unit * lfilter([1 - pole], [1, -pole], u * np.where(np.arange(len(u)) < 40_000, 1, 1.5))
    gain = (1 - pole) * y_unit / u_unit
    text = first_order("gain * u + bias", pole=f"{{init={pole}}}", gain=f"{{init={gain}}}", bias="{init=0}")
    net = rnngen.compile(rnngen.spec.parse(text if physical else text.replace("true", "false")))
    model = rnngen.Model(net, net.init(), prior=StatePrior(y[:40_000:400, None], [0.0], [0.0]))
    return model, u_unit * u[:, None], y[:, None]


@pytest.mark.parametrize(
    ("plant", "method", "dtype"),
    [
        ((0.8,), "ekf", "float64"),
        ((0.8,), "ekf", "float32"),
        ((0.99,), "rtrl", "float32"),
        ((0.8, 1e3, 1e5, True), "rtrl", "float32"),
        ((0.8, 1e-3, 1e-4, True), "ekf", "float32"),
    ],
)
def test_by_default_a_learner_follows_a_plant_that_changes_late(plant, method, dtype, tmp_path):
    model, u, y = lag(*plant)
    c = Exported(model, tmp_path, learn=method, dtype=dtype)
    measured = y + 0.02 * y.std() * np.random.default_rng(1).normal(size=y.shape)
    assert np.std((c.learned(u, measured) - y)[-2000:]) < 0.02 * y.std()


@pytest.mark.parametrize("options", [{}, {"factored": True}, {"staggered": False}])
def test_a_steady_input_does_not_wind_the_filter_up(options, tmp_path):
    model = lag(0.8)[0]
    c = Exported(model, tmp_path, learn="ekf", dtype="float32", **options)
    # The gain and the bias cannot be told apart for a long time. Then the input turns, as a sensor errs.
    u, y = np.ones((2, 10**6, 1))
    u[-1], y[-1] = -1, 0.6 + 1
    learner = c.struct("learner")
    c.learned(u, y, learner)
    w = np.empty(3, np.float32)
    c.get_weights(learner, w)
    assert np.abs(w - model.w).max() < 0.15


def test_an_option_for_one_parameter_leaves_the_others_their_defaults():
    for physical in (False, True):
        model = lag(0.8, physical=physical)[0]
        plain, chosen = (
            rnngen.online(model.network, model.w, **trained_options(model, "rtrl", given)).rate
            for given in ({}, {"rate": {"gain": 0.5}})
        )
        assert chosen.tolist() == [plain[0], 0.5, plain[2]]


def test_no_file_follows_numpys_print_options(tmp_path):
    def written(dtype):
        model.save(tmp_path / "m.rnn")
        report = model.export(tmp_path, "m", dtype, learn="ekf", q=np.float64(1e-4) / 3, drift_steps=0)
        return [str(report), *(path.read_text() for path in sorted(tmp_path.iterdir()))]

    model = make_model("linear", offset=1e7 / 3)
    for dtype in ("float32", "float64"):
        with np.printoptions(legacy="1.13", precision=2, sign="+", nanstr="?"):
            odd = written(dtype)
        assert odd == written(dtype)


def test_the_drift_is_measured_and_a_chaotic_models_is_flagged(tmp_path):
    tame = make_model("grnn", {"nh": 20})
    u = inputs_for(tame, 2000, np.float32)
    c = Exported(tame, tmp_path, dtype="float32", u=u, drift_steps=2000)
    assert c.report.drift.largest[0] == pytest.approx(
        np.abs(c.outputs(u) - oracle(tame, u)[0]).max(), rel=0.5
    )
    assert "2,000 steps" in str(c.report) and "TOO FAR" not in str(c.report)

    weights = tame.parameters | {"A": np.random.default_rng(0).normal(0, 1.5, (20, 20))}
    chaotic = rnngen.Model(tame.network, tame.network.pack(weights))
    assert "TOO FAR" in str(chaotic.export(tmp_path, "wild", "float32", drift_steps=2000))
