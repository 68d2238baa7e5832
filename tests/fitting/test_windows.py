"""Windows that follow the data, batches of pieces, and initial states that are held."""

import numpy as np
import pytest
from scipy.signal import lfilter

import rnngen
from rnngen.errors import OptionError
from rnngen.fitting import splits
from rnngen.fitting.affine import affine_form
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.loss import Loss
from rnngen.fitting.poles import PoleBarrier
from rnngen.fitting.windows import WINDOW, Windows, default_window


def lagged(lengths, pole=0.5, every=1):
    u = np.random.default_rng(0).normal(size=(sum(lengths), 1))
    y = lfilter([np.sqrt(1 - pole**2)], [1, -pole], u, axis=0)
    present = np.arange(len(y))[:, None] % every == every - 1
    return Dataset(u, np.where(present, y, np.nan), present.astype(float), lengths)


def point(loss):
    states = np.random.default_rng(1).normal(0, 0.1, len(loss.data.lengths) * loss.network.n_state)
    return np.append(loss.network.init(0), states)


def test_the_window_follows_the_data():
    assert default_window(lagged([20_000])) == WINDOW
    assert default_window(lagged([20_000], every=10)) == WINDOW
    assert default_window(lagged([100])) == 100
    assert default_window(lagged([700] * 40)) == 700
    assert default_window(lagged([20_000], every=500)) >= 1000
    assert default_window(lagged([60_000], pole=np.exp(-1 / 150))) == pytest.approx(600, rel=0.3)


def test_a_window_must_be_a_count():
    with pytest.raises(OptionError, match="window must be a whole number"):
        Loss(rnngen.compile("grnn"), lagged([50]), 1, window=0)


@pytest.mark.parametrize(("window", "every"), [(60, 1), (None, 150)])
def test_batches_average_to_the_whole_gradient(window, every):
    loss = Loss(rnngen.compile("grnn"), lagged([900, 40, 300], every=every), 1, window=window)
    x, batches = point(loss), loss.minibatches(np.random.default_rng(0))
    value, gradient = loss.value_and_grad(x)
    values, gradients = zip(*(next(batches).value_and_grad(x) for _ in range(1500)), strict=True)
    assert np.mean(values) == pytest.approx(value, rel=0.03)
    assert np.mean(gradients, axis=0) == pytest.approx(gradient, abs=0.03 * np.abs(gradient).max())


def adding_problem(seed, count, steps=400):
    """Each record's one target, at its end, is the sum of the two numbers that are marked."""
    rng = np.random.default_rng(seed)
    numbers, marks = rng.uniform(-1, 1, (count, steps)) * np.sqrt(3), np.zeros((count, steps))
    for half in (0, steps // 2):
        marks[np.arange(count), half + rng.integers(steps // 2, size=count)] = 1
    y = np.full((count, steps), np.nan)
    y[:, -1] = (numbers * marks).sum(axis=1) / np.sqrt(2)
    return np.stack([numbers, marks / marks.std()], axis=-1), y[..., None]


@pytest.mark.slow
def test_fit_solves_the_adding_problem():
    model, (u, y) = rnngen.fit("gru", *adding_problem(0, 2000)), adding_problem(1, 200)
    assert np.mean((model.predict(u) - y)[:, -1] ** 2) < 0.05


def test_adam_solves_the_adding_problem():
    count, steps = 1000, 400
    u, y = (rows.reshape(count * steps, -1) for rows in adding_problem(0, count))
    net = rnngen.compile("gru", {"nu": 2}, "float32")
    loss = Loss(net, Dataset(u, y, 1.0 - np.isnan(y), [steps] * count), 1, free_states=False)
    x = np.append(net.init(0), np.zeros(count * net.n_state))
    result = rnngen.minimize(loss, x, "adam", 30, target=0.1 * count / 2, rate=0.02, steps=100)
    assert result.reason == "target"
    assert not result.x[net.n_weights :].any()


def test_fit_trains_on_the_window_that_it_is_given(monkeypatch):
    def spy(network, data, window, *rest):
        seen.add(window)
        return Windows(network, data, window, *rest)

    data, seen, errors = lagged([3000]), set(), []
    monkeypatch.setattr("rnngen.fitting.loss.Windows", spy)
    for window in (None, 40):
        seen.clear()
        model = rnngen.fit("grnn", data.u, data.y, method="adam", window=window, starts=1, max_iter=20)
        errors.append(model.training.rmse)
        assert seen - {1} == {window or WINDOW}  # Compilation is set off by a window of 1.
    assert errors[0] != errors[1] and max(errors) < 0.1
    with pytest.raises(OptionError, match="window"):
        rnngen.fit("grnn", data.u, data.y, window=0)


def test_pieces_begin_in_the_states_of_the_whole_run():
    loss = Loss(rnngen.compile("grnn"), lagged([1000, 30, 500]), 1)
    x = point(loss)
    pieces, start = loss.pieces(x, splits.spread(loss.data, 8, 100))
    assert len(pieces.data.lengths) == 8
    assert set(pieces.data.lengths) <= {30, 100}
    rows = [np.flatnonzero(loss.data.u[:, 0] == u)[0] for u in pieces.data.u[:, 0]]
    assert pieces.outputs(start) == pytest.approx(loss.outputs(x)[rows])


def test_lm_sketches_through_the_pole_barrier_after_adam():
    net = rnngen.compile("statespace", {"nx": 4, "nh": 48})
    loss = Loss(net, lagged([750] * 8), 1)
    x = rnngen.minimize(loss, point(loss), "adam", 1, steps=1, rate=1e-6).x
    barrier = PoleBarrier(loss, affine_form(net), 1e-6, 750)
    result = rnngen.minimize(barrier, x, "lm", 15, diagnose=False)
    assert result.evaluations.products > 0
    assert result.fun < 1e-3 * result.history[0]
