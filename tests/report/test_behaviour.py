"""Gains, poles, dead times and responses, against their formulas."""

import re

import numpy as np
import pytest
from scipy import linalg

import rnngen
from rnngen.model.delays import delayed
from rnngen.report import assess, figures
from rnngen.report.behaviour import Timebase
from rnngen.report.behaviour_tables import pole_table
from rnngen.report.dynamics import Dynamics
from rnngen.spec import parse
from tests.support.grey_box import first_order

U = 3 + np.tile([1.0, -1.0], 300)


def lag(pole, drive="gain * u", **options):
    spec = parse(first_order(drive, pole="[]", gain="[]"), "lag.toml")
    return rnngen.Model(rnngen.Network(spec, np.dtype(float)), [pole, 2], **options)


def assessed(model, **columns):
    return assess(model, test={"u": U, "y": model.predict(U)[:, 0]} | columns, init=0)


def rotated(A, B, C):
    """In a basis that hides every zero."""
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=np.shape(A)))[0]
    return Dynamics.connected(basis.T @ A @ basis, basis.T @ B, C @ basis, np.zeros((len(C), len(B[0]))))


def test_modes_that_are_not_reached_or_not_seen_are_left_out():
    dynamics = rotated(np.diag([0.5, 1.0, 0.9, 0.2]), [[1], [0], [1], [1]], [[1, 1, 0, 2]])
    assert dynamics.poles == pytest.approx([0.5, 0.2])
    assert dynamics.gains[0, 0] == pytest.approx(1 / 0.5 + 2 / 0.8, rel=1e-4)


def test_only_the_channel_that_integrates_has_no_gain():
    dynamics = rotated(np.diag([1.0, 0.5]), [[-1e-3, 0], [1, 1]], [[1, 1], [0, 3]])
    assert dynamics.gains == pytest.approx(np.array([[-np.inf, 2], [6, 6]]), rel=1e-4)


def test_a_delay_line_has_no_poles_and_a_difference_no_gain():
    taps = np.eye(1, 40, 39) - np.eye(1, 40, 3)
    dynamics = Dynamics.connected(np.eye(40, k=-1), np.eye(40, 1), taps, np.zeros((1, 1)))
    assert (len(dynamics.poles), dynamics.gains[0, 0]) == (0, 0)
    samples, steps = dynamics.steps(1000)
    assert samples[steps[:, 0, 0] == -1].tolist() == list(range(4, 40))


@pytest.mark.parametrize("pole", [0.5, 0.9999])
def test_a_lags_responses(pole):
    dynamics = Dynamics.connected(*np.reshape([pole, 1 - pole, 3, 0], (4, 1, 1)))
    samples, steps = dynamics.steps(10**6)
    assert steps[:, 0, 0] == pytest.approx(3 * (1 - pole**samples))
    assert 5 < -np.log(pole) * samples[-1] < 9
    angles, response = dynamics.frequency_response(10**6)
    assert response[:, 0, 0] == pytest.approx(3 * (1 - pole) / (np.exp(1j * angles) - pole))


def test_a_resonance_gives_its_frequency_and_damping():
    rate = 2 * np.pi * 4
    A = linalg.expm(0.01 * np.array([[0, 1], [-(rate**2), -2 * 0.1 * rate]]))
    (row,) = pole_table(rotated(A, [[0], [1]], [[1, 0]]), Timebase(0.01, "s", "Hz")).rows
    assert row[1:] == ["oscillation", f"{1 / (0.1 * rate):.4g}", "4", "0.1"]


def test_a_nonlinear_models_gain_is_that_at_the_mean_input():
    result = assessed(lag(0.5, "gain * u**2"))
    assert re.search(r"^u +none +24$", str(result), re.M)
    assert "u = 3, y = 36" in result.html()


@pytest.mark.parametrize(
    ("pole", "gain", "note"), [(1, "integrates", "no equilibrium"), (1.01, "unstable", "at the equilibrium")]
)
def test_a_model_that_does_not_settle_has_no_gain(pole, gain, note):
    result = assessed(lag(pole))
    for text in (str(result), result.html()):
        assert gain in text and note in text


@pytest.mark.parametrize(
    ("delay", "step", "time", "shown"),
    [
        (700, None, None, "700 samples"),
        (-3, 0.5, "time (s)", r"-3 samples \(-1.5 s\)"),
        (1, 0.5, "time", r"1 sample \(0.5 time units\)"),
    ],
)
def test_a_dead_time_is_stated_and_drawn_in_the_step_and_the_phase(delay, step, time, shown, monkeypatch):
    model = delayed(lag(0.5, sample_time=step), [delay], [0.0])
    result = assessed(model, **{time: 0.5 * np.arange(len(U))} if time else {})
    assert re.search(rf"^u +{shown} +4$", str(result), re.M)

    drawn = []
    monkeypatch.setattr(figures, "_url", lambda figure: drawn.append(figure) or "")
    result.html()
    ((times, rise), _, (frequencies, phase)) = (
        axes.lines[0].get_data() for figure in drawn if len(figure.axes) == 3 for axes in figure.axes
    )
    assert times[rise > 0][0] == delay * (step or 1)
    angles = 2 * np.pi * frequencies * (step or 1)
    assert np.radians(phase) == pytest.approx(-np.angle(1 - 0.5 * np.exp(-1j * angles)) - delay * angles)


def test_many_outputs_fit_the_terminal_and_the_page_draws_the_strongest(monkeypatch):
    monkeypatch.setattr("rnngen.report.page._MOST_SECTIONS", 0)
    monkeypatch.setattr("rnngen.report.page._MOST_RESPONSES", 2)
    network = rnngen.compile("linear", sizes={"nu": 3, "ny": 9, "nx": 2})
    model = rnngen.Model(network, 0.3 * np.random.default_rng(0).normal(size=network.n_weights))
    u = np.random.default_rng(1).normal(size=(7, 3))
    columns = np.hstack([u, model.predict(u)]).T
    result = assess(model, test=dict(zip(model.input_names + model.output_names, columns, strict=True)))
    assert str(result).count("steady gain to") == 9
    assert max(map(len, str(result).splitlines()[1:])) <= 100
    assert "The 25 weakest responses are not drawn" in result.html()
