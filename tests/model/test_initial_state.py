"""`y_init` on plants with a known truth: it helps where the state differs, and does no harm elsewhere."""

from dataclasses import replace

import numpy as np
import pytest

import rnngen
from rnngen.model import Disturbance, StatePrior, delayed
from rnngen.model.start_errors import StartErrors
from tests.support.exported import make_model

NOISE, STEPS = 0.03, np.arange(600)[:, None]
SAVED, OTHER = [1.0, 0, 0], [-0.3, 0.4, -0.5]


def levels(random, steps):
    return np.repeat(random.normal(size=steps // 10 + 1), 10)[:steps, None]


def plant(**parts):
    """With the prior that a training record would leave."""
    net, random = rnngen.compile("linear"), np.random.default_rng(0)
    w, states = net.pack(net.unpack(np.zeros(net.n_weights)) | parts), [SAVED]
    for _ in range(48):
        states.append(net.simulate(w, levels(random, 60), states[-1], True)[1])
    return rnngen.Model(net, w, state=SAVED, prior=StatePrior(np.array(states), [NOISE], [0.0]))


@pytest.fixture(scope="module")
def model():
    return plant(A=np.diag([0.998, 0.97, 0.7]), B=[[0.01], [0.05], [0.2]], C=[[1, 1, 1]])


def error(model, state, added=0.0, samples=50, noise=NOISE):
    """The RMS error after y_init, over eight records that start from this state."""
    random, errors = np.random.default_rng(1), []
    for _ in range(8):
        true = model.predict(u := levels(random, len(STEPS)), state=state)
        measured = true + added + noise * random.normal(size=true.shape)
        errors.append((model.predict(u, measured[:samples]) - true)[samples:])
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("state", [SAVED, OTHER, [1.15, 0, 0]])
def test_the_state_is_found_to_within_the_noise(model, state):
    assert error(model, state) < NOISE / 2


def test_a_transient_that_the_model_lacks_is_not_taken_for_a_slow_state(model):
    transient = 0.6 * np.exp(-STEPS / 6)
    assert error(model, SAVED, transient) < NOISE / 10
    assert error(model, OTHER, transient) < 2 * NOISE


def test_a_noisier_record_is_trusted_less(model):
    assert error(model, SAVED, noise=5 * NOISE) < NOISE / 2


@pytest.mark.parametrize("rows", [[0], [20], [49], range(44, 50), range(6)])
@pytest.mark.parametrize("code", [-9999, 3])
def test_error_codes_are_set_aside(model, rows, code):
    assert error(model, OTHER, np.where(np.isin(STEPS, rows), code, 0)) < NOISE


@pytest.mark.parametrize(("samples", "most"), [(1, 10), (3, 1), (50, NOISE)])
def test_an_integrator_is_followed_far_from_its_training_range(samples, most):
    position = plant(A=[[1, 0.01, 0], [0, 0.8, 0], [0, 0, 0]], B=[[0], [0.4], [0]], C=[[1, 0, 0]])
    assert error(position, [300, 0, 0], samples=samples) < most


def test_a_drift_that_the_model_knows_of_is_not_taken_for_a_state(model):
    drift = 0.5 + np.cumsum(np.random.default_rng(2).normal(0, NOISE / 2, STEPS.shape), axis=0)
    prior = replace(model.prior, noise=[0.5])
    knowing = replace(model, prior=prior, disturbance=Disturbance([1.0], [0.5], [NOISE]))
    assert error(knowing, SAVED, drift) < NOISE < 0.1 < error(replace(model, prior=prior), SAVED, drift)


def test_the_inputs_in_a_dead_time_are_read_from_the_outputs(model):
    earlier = levels(np.random.default_rng(3), 20)[:, 0]
    assert error(delayed(model, [20], [0.0]), np.r_[OTHER, earlier]) < 2 * NOISE
    late = delayed(model, [100], [0.0])
    assert error(late, late.state) < NOISE / 2


def test_a_model_that_reads_its_targets_is_fed_a_surprise_but_no_code():
    teacher, u = make_model("narx_teacher"), np.full((40, 1), 4.0)
    y = teacher.predict(u)[:20]
    coded, surprising = y - 9999 * (STEPS[:20] == 19), y + 2 * (STEPS[:20] == 19)
    assert teacher.predict(u, coded) == pytest.approx(teacher.predict(u), abs=1e-3)
    assert np.abs(teacher.predict(u, surprising) - teacher.predict(u))[20:].max() > 0.01


def test_whitening_inverts_the_disturbance_through_gaps():
    pole, gain, news, size, steps = 0.9, 0.4, 0.1, 0.3, np.arange(40)
    lag = steps[:, None] - steps
    response = np.eye(40) + np.where(lag > 0, gain * pole ** (lag - 1.0), 0)
    covariance = news**2 * response @ response.T + (size**2 - news**2) * np.outer(pole**steps, pole**steps)
    known = ~np.isin(steps, [0, 7, 8, 30])
    prior = StatePrior(np.zeros((1, 1)), np.array([size]), np.zeros(1))
    disturbance = Disturbance(*np.array([[pole], [gain], [news]]))
    errors = StartErrors(np.where(known, 1, np.nan)[:, None], prior, disturbance, 1e-16)
    whitening = errors.whitened(np.eye(40)[:, None])
    assert whitening @ covariance @ whitening.T == pytest.approx(np.eye(36), abs=1e-12)
