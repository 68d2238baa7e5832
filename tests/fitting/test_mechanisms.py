"""The modal fit, its realisation, the noise model and affine forms, each against a direct calculation."""

import numpy as np
import pytest
from scipy.signal import lfilter

import rnngen
from rnngen import spec as specs
from rnngen.fitting.affine import affine_form, one_sample_later
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.innovations import unaided, with_measurements, with_noise_model
from rnngen.fitting.survey.modal import Experiment, ModalFit, Start, Structure
from rnngen.fitting.survey.projection import packed, unpacked
from rnngen.fitting.survey.realisation import realised
from rnngen.oracle import Problem

NOISES = {"white": [[0, 0], [0, 0]], "coloured": [[0.9, 0], [0.4, 0]], "drifting": [[1, 0.8], [0.5, 0.2]]}


def modal_fit(start, ny, noise="white", gaps=True):
    """A lag, a resonance and an integrator, on two records of two inputs."""
    random = np.random.default_rng(0)
    u, y, weight = random.normal(size=(130, 2)), random.normal(size=(130, ny)), np.ones((130, ny))
    if gaps:
        weight = random.uniform(0.5, 2, weight.shape) * (random.random(weight.shape) > 0.15)
    data = Dataset(u, np.where(weight > 0, y, np.nan), weight, [80, 50])
    shapes = random.normal(size=(ny, 3)) + np.outer(random.normal(size=ny), [0, 1j, 0])
    poles = np.array([0.7, 0.6 + 0.5j, 1])
    structure = Structure(poles, shapes, (3, 0), gaps, start, np.array(NOISES[noise], float)[:, :ny])
    return ModalFit(Experiment(data, structure.delays, start), structure, np.array([0.7, 2.0])[:ny])


def residuals(like, x):
    """The weighted innovations for these gains and this packed structure, from the free run's errors."""
    n, structure = len(like.gains), unpacked(like.structure, x[len(like.gains) :])
    fit, parts = ModalFit(like.experiment, structure, like.spread), []
    fit.gains, data = x[:n], like.experiment.data
    for output, (pole, zero) in enumerate(structure.noise.T):
        weight, records = data.weight[:, output], len(data.lengths)
        free = structure.start is not Start.REST and pole > 0
        firsts = fit.gains[fit._columns[output][-records:]] * free
        for record, first in zip(data.records, firsts, strict=True):
            present = weight[record] > 0
            news = lfilter([1, -pole], [1, -zero], fit.errors[record, output][present], zi=[-first])[0]
            roots = np.sqrt(weight[record][present] / weight[weight > 0].mean())
            parts.append(news * roots / like.spread[output])
    return np.concatenate(parts)


def slopes(function, x):
    return np.transpose([(function(x + step) - function(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))])


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("ny", "gaps"), [(1, False), (2, True)])
@pytest.mark.parametrize("start", Start)
def test_a_modal_fits_gradient_and_information_are_those_of_its_innovations(start, ny, gaps, noise):
    fit = modal_fit(start, ny, noise, gaps)
    x, n = np.append(fit.gains, packed(fit.structure)), len(fit.gains)
    news, jacobian = residuals(fit, x), slopes(lambda point: residuals(fit, point), x)
    matrix, gradient = fit.information
    assert fit.value == pytest.approx(news @ news / 2)
    assert gradient[n:] == pytest.approx((jacobian.T @ news)[n:], rel=1e-5, abs=1e-6)
    # The noise's first states have a prior, which adds to their diagonal and balances their slope.
    prior = np.zeros(n)
    for output in np.flatnonzero(fit.structure.coloured & (start is not Start.REST)):
        pole, zero = fit.structure.noise[:, output]
        variance = (pole - zero) ** 2 * (len(fit.errors) if pole == 1 else 1 / (1 - pole**2))
        prior[fit._columns[output][-2:]] = 1 / variance / fit.spread[output] ** 2
    assert (jacobian.T @ news)[:n] == pytest.approx(-prior * fit.gains, abs=1e-6)
    expected = jacobian.T @ jacobian + np.diag(np.pad(prior, (0, len(x) - n)))
    units = np.outer(*[np.sqrt(expected.diagonal())] * 2)
    assert matrix / units == pytest.approx(expected / units, abs=1e-6)


def run(system, state, u):
    """The states and the outputs."""
    states, outputs = [], []
    for row in u:
        states.append(state)
        state, output = np.split(system @ np.r_[state, row, 1], [len(state)])
        outputs.append(output)
    return np.array(states), np.array(outputs)


@pytest.mark.parametrize(("ny", "n"), [(1, 4), (2, 4), (2, 7)])
@pytest.mark.parametrize("start", Start)
def test_a_realisation_runs_as_the_modes_do(start, ny, n):
    fit = modal_fit(start, ny, "coloured")
    (system, states), data = realised(fit, n), fit.experiment.data
    assert np.linalg.matrix_rank(states) == n
    for record in data.records:
        course, outputs = run(system, states[record.start], data.u[record])
        assert course == pytest.approx(states[record], abs=1e-9)
        assert outputs == pytest.approx(fit.outputs.T[record], abs=1e-9)


def test_one_sample_later_gives_the_same_outputs_for_a_later_input():
    random = np.random.default_rng(0)
    system, u = random.normal(0, 0.3, (5, 6)), random.normal(size=(30, 2))
    system[3:, 3:5] = 0
    first = random.normal(size=3)
    assert run(one_sample_later(system, 3), first, u[:-1])[1] == pytest.approx(run(system, first, u)[1][1:])


def test_a_noise_model_leaves_the_filtered_errors_and_unaided_the_free_run():
    spec, noise = specs.load("grnn", {"ny": 2}), np.array([[0.9, 1], [0.3, 0.6]])
    random, wrapped = np.random.default_rng(0), with_noise_model(spec, noise)
    w = rnngen.compile(wrapped).init(0)
    u, y, weight = random.normal(size=(40, 1)), random.normal(size=(40, 2)), np.ones((40, 2))
    y[25, 1], weight[25, 1] = np.nan, 0
    data = with_measurements(Dataset(u, y, weight, [40]))

    def outputs(spec, u, w):
        return Problem(spec, u).simulate(w).outputs

    free, aided = outputs(spec, u, w[:-4]), outputs(wrapped, data.u, w)
    assert outputs(wrapped, unaided(wrapped, data).u, w) == pytest.approx(free)
    # In a gap there is no news, as if the measurement had been just what was expected.
    errors = y - free
    errors[25, 1] = 0
    errors[25, 1] = -lfilter([1, -1], [1, -0.6], errors[:, 1])[25]
    for output, (pole, zero) in enumerate(noise.T):
        news = lfilter([1, -pole], [1, -zero], errors[:, output])
        assert np.nan_to_num(y - aided)[:, output] == pytest.approx(news, abs=1e-12)


RENAMED = """
inputs = { u = 1 }
outputs = { y = 1 }
states = { z = 1 }
parameters = { leak = [1], feed = [1], bias = [1], seen = [1], direct = [1], level = [1] }
[equations]
z = "z(k-1) - 0.1 * leak * z(k-1) + 2 * feed * u + bias"
y = "seen * z(k-1) + direct * u - level"
"""


@pytest.mark.parametrize("source", ["linear", "statespace", RENAMED], ids=["linear", "statespace", "renamed"])
def test_an_affine_form_writes_a_system_that_the_network_then_runs(source):
    net = rnngen.compile(specs.parse(source) if "\n" in source else source)
    form, n, random = affine_form(net), net.n_state, np.random.default_rng(0)
    system, state, u = (
        random.normal(0, 0.4, (n + 1, n + 2)),
        random.normal(size=n),
        random.normal(size=(9, 1)),
    )
    w = form.write(net.init(0), system)
    assert form.writable and form.read(w) == pytest.approx(system)
    assert net.simulate(w, u, state) == pytest.approx(run(system, state, u)[1])
    by_entry = random.normal(size=system.shape)
    expected = slopes(lambda weights: np.sum(by_entry * form.read(weights)), w)
    assert form.pulled_back(by_entry, len(w)) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("old", "new"),
    [("seen * z(k-1)", "seen * tanh(z(k-1))"), ("leak = [1]", "leak = { shape = [1], init = 1, min = 0 }")],
)
def test_a_curved_or_bounded_spec_has_no_affine_form(old, new):
    assert affine_form(rnngen.compile(specs.parse(RENAMED.replace(old, new)))) is None
