"""What exported models compute, against the oracle and against Python's own calls."""

import numpy as np
import pytest
from exported import Exported, inputs_for, make_model, oracle
from random_specs import random_spec

import rnngen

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
