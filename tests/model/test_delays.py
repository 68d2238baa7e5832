"""Models with dead times, against the same models on shifted inputs."""

from dataclasses import replace

import numpy as np
import pytest

import rnngen
from rnngen.cli import main
from rnngen.data import read_records, write_table
from rnngen.errors import DataError, OptionError
from rnngen.model import Disturbance, StatePrior, Training, delayed, undelayed
from tests.support.exported import Exported, inputs_for, make_model, selftest
from tests.support.toolchains import find_toolchain

BEFORE = np.array([2.5, 4.0])
SLOW = pytest.mark.slow


def shifted(u, delays, before=BEFORE):
    """u[k - delay], with the last input held."""
    columns = zip(u.T, delays, before, strict=True)
    steps = np.arange(1, len(u) + 1)
    return np.column_stack([np.r_[first, x].take(steps - d, mode="clip") for x, d, first in columns])


@pytest.fixture(scope="module")
def plain():
    model = make_model("statespace", {"nu": 2})
    parameters = model.parameters | {"A": np.diag([0.95, 0.8, -0.5])}
    states = np.random.default_rng(0).normal(size=(20, 3))
    return replace(model, w=model.network.pack(parameters), prior=StatePrior(states, [1e-6], [0.0]))


@pytest.fixture(scope="module")
def teacher():
    return make_model("narx_teacher", {"nu": 2})


@pytest.mark.parametrize("delays", [(1, 0), (5000, 40), (-3, -3), pytest.param((6, -2), marks=SLOW)])
def test_predictions_are_those_for_shifted_inputs(plain, delays):
    model, u = delayed(plain, delays, BEFORE), inputs_for(plain, 5600)
    assert model.delays == delays and model.prior.states.shape == (20, 3)
    # With a lead, the network takes that many steps before the first output.
    settled = 600 * bool(model.lead)
    assert model.predict(u)[settled:] == pytest.approx(plain.predict(shifted(u, delays))[settled:], rel=1e-10)


def test_a_lead_holds_the_last_input_and_returns_the_causal_state(plain):
    model, u = delayed(plain, (-3, -3), BEFORE), inputs_for(plain, 30)
    expected = plain.predict(np.vstack([u, u[[-1] * 3]]))[3:]
    head, state = model.predict(u[:20], return_state=True)
    assert np.array_equal(state, plain.predict(u[:20], return_state=True)[1])
    assert head[:17] == pytest.approx(expected[:17])
    assert model.predict(u[20:], state=state) == pytest.approx(expected[20:])
    whole, short, empty = model.predict([u, u[:2], u[:0]])
    assert whole == pytest.approx(expected) and (len(short), len(empty)) == (2, 0)
    assert model.predict(np.array([u, u])) == pytest.approx(np.array([expected, expected]))


@pytest.mark.parametrize("delays", [(1, 0), (5000, 40), (-3, -3)])
def test_y_init_takes_the_earlier_inputs_as_the_first_one_held(plain, delays):
    model, u = delayed(plain, delays, BEFORE), inputs_for(plain, 200)
    y = model.predict(u, state=delayed(replace(plain, state=[1, -1, 0.5]), delays, u[0]).state)
    assert model.predict(u, y[:20]) == pytest.approx(y, abs=1e-3)
    assert np.array_equal(model.predict(u, y[:20]), model.predict(u, state=model.initial_state(u, y[:20])))


@pytest.mark.parametrize("delays", [(-3, -3), pytest.param((6, -2), marks=SLOW)])
def test_one_step_lines_up(teacher, delays):
    u, y = inputs_for(teacher, 60), np.random.default_rng(0).normal(4, 1, (60, 1))
    expected = teacher.one_step(y, shifted(u, delays))
    assert delayed(teacher, delays, BEFORE).one_step(y, u)[10:] == pytest.approx(expected[10:])


def test_undelayed_is_the_inverse_and_both_keep_the_rest(plain, tmp_path):
    more = {"disturbance": Disturbance([1.0], [0.2], [0.1]), "input_range": [[0, 1], [5, 6]]}
    whole = rnngen.Model(**plain.fields() | more, time_step=0.0, training=Training("lm", "converged"))
    delayed(whole, (5000, -2), BEFORE).save(tmp_path / "delayed.rnn")
    assert (tmp_path / "delayed.rnn").stat().st_size < 150_000
    loaded = rnngen.load(tmp_path / "delayed.rnn")
    assert loaded.delays == (5000, -2)
    undelayed(loaded).save(tmp_path / "back.rnn")
    whole.save(tmp_path / "whole.rnn")
    assert (tmp_path / "back.rnn").read_text() == (tmp_path / "whole.rnn").read_text()


def test_mistakes_are_named(plain):
    with pytest.raises(OptionError, match="already"):
        delayed(delayed(plain, (1, 0), BEFORE), (1, 0), BEFORE)
    with pytest.raises(DataError, match="u_before"):
        delayed(plain, (1, 0), [np.nan, 0])
    with pytest.raises(OptionError, match="recorded 3 samples before"):
        rnngen.adapt(delayed(plain, (-3, -3), BEFORE))
    with pytest.raises(OptionError, match="series"):
        rnngen.adapt(delayed(make_model("linear"), [2], [0]), series=True)


@pytest.mark.parametrize("delays", [(1, 0), pytest.param((5000, 40), marks=SLOW)])
def test_a_tracker_learns_as_from_shifted_inputs(plain, delays):
    u = inputs_for(plain, 5300)
    y = 1.1 * plain.predict(shifted(u, delays))
    late, prompt = rnngen.adapt(delayed(plain, delays, BEFORE)), rnngen.adapt(plain)
    assert late.run(u, y) == pytest.approx(prompt.run(shifted(u, delays), y), rel=1e-8)
    assert late.model().delays == delays


def test_a_linearization_has_the_dead_times(plain):
    late, prompt = delayed(plain, (7, 2), BEFORE).linearize([4.0, 5.0]), plain.linearize([4.0, 5.0])

    def response(system):
        z = np.exp(0.3j)
        return system.C @ np.linalg.solve(z * np.eye(len(system.A)) - system.A, system.B) + system.D

    assert response(late) == pytest.approx(response(prompt) * np.exp(-0.3j * np.array([7, 2])))
    assert late.next_state == pytest.approx(late.state)
    with pytest.raises(OptionError, match="undelayed"):
        delayed(plain, (5000, 5000), BEFORE).linearize([4.0, 5.0])


def test_casadi_has_the_dead_times(plain):
    pytest.importorskip("casadi")
    model, u = delayed(plain, (5000, 40), BEFORE), inputs_for(plain, 50)
    states, y = model.to_casadi().mapaccum(50)(model.state, u.T)
    expected, last = model.predict(u, return_state=True)
    assert y.T.full() == pytest.approx(expected) and states.full()[:, -1] == pytest.approx(last)


@pytest.mark.parametrize(
    ("delays", "options"),
    [((5000, -2), {}), pytest.param((1, 90), {"learn": "ekf", "jacobians": True}, marks=SLOW)],
)
def test_exported_c_is_causal_and_says_so(plain, delays, options, tmp_path):
    model, u = delayed(plain, delays, BEFORE), inputs_for(plain, 5100)
    c = Exported(model, tmp_path, **options)
    assert c.outputs(u)[model.lead :] == pytest.approx(model.predict(u)[: len(u) - model.lead], rel=1e-10)
    header = (tmp_path / "m.h").read_text()
    assert f"u[0]: u1, with a dead time of {delays[0] + model.lead} sample" in header
    for text in (header, str(c.report)):
        assert ("runs 2 samples behind the recording" in text) == bool(model.lead)
    assert "dead_time" in selftest(tmp_path, "m", find_toolchain("gcc"))


def test_the_command_lines_up_with_a_target_that_was_recorded_early(tmp_path, capsys):
    plain = replace(make_model("linear", offset=0.0, state=0.0), sample_time=1 / 8000)
    delayed(plain, [-30], [0.0]).save(tmp_path / "amp.rnn")
    u = inputs_for(plain, 1030, np.float32)
    y = plain.predict(u)[30:]
    files = [str(tmp_path / name) for name in ("amp.rnn", "dry.wav", "wet.wav", "out.npy")]
    write_table(files[1], ["u"], u[:1000], sample_time=1 / 8000)
    write_table(files[2], ["y"], y, sample_time=1 / 8000)
    assert read_records(files[1:3])[0].audio
    for init in ("0", "50"):
        assert main(["predict", *files[:3], "--init", init, "-o", files[3]]) == 0
        assert np.load(files[3]).ravel()[:970] == pytest.approx(y.ravel()[:970], abs=1e-4)
    assert main(["adapt", *files[:3]]) == 1
    assert "recorded 30 samples before" in capsys.readouterr().err


def test_a_tracker_waits_a_dead_time_for_the_response_to_a_pulse():
    lag = make_model("linear", {"nx": 1}, offset=0.1, state=0.0)
    w = lag.network.pack(lag.parameters | {"A": 0.5, "B": 1, "C": 1})
    model, u = delayed(replace(lag, w=w), [200], [0.0]), np.random.default_rng(0).uniform(-1, 1, (3000, 1))
    u[500::450] = 60
    y, tracker = model.predict(u), rnngen.adapt(model)
    assert tracker.run(u, y) == pytest.approx(y, abs=0.01)
    assert not tracker.wild_inputs.any() and not tracker.wild.any()
