"""The ARX baseline, on plants whose truth is known."""

import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter

from rnngen.data import Record
from rnngen.report.arx import DifferenceEquation
from rnngen.report.arx_search import fit_arx

pytestmark = pytest.mark.filterwarnings("error")


def record(u, y, audio=False):
    return Record(u, y, None, (), (), None, "", audio=audio)


def plant(u, delays, poles=(0.9,)):
    """Every output is a lag of the delayed inputs, around an operating point."""
    rows = np.clip(np.arange(len(u))[:, None] - delays, 0, len(u) - 1)
    drive = np.take_along_axis(u, rows, 0) @ np.linspace(1, -2, len(delays))
    return np.column_stack([300 + lfilter([0, 1], [1, -pole], drive) for pole in poles])


def nrmse(delays, poles=(0.9,), lengths=(3000,), missing=0.0, audio=False):
    random, records = np.random.default_rng(0), []
    for length in lengths:
        y = plant(u := random.normal(size=(length, len(delays))), delays, poles)
        y += 0.02 * random.normal(size=y.shape)
        records.append(record(u, np.where(random.random(y.shape) < missing, np.nan, y), audio))
    y = plant(u := random.normal(size=(3000, len(delays))), delays, poles)
    errors = (fit_arx(records).predict(u, y[:50]) - y)[1000:]
    return (np.sqrt(np.mean(errors**2, axis=0)) / y.std(axis=0)).max()


@pytest.mark.parametrize(
    "case",
    [
        {"delays": [0]},
        {"delays": [700]},
        {"delays": [-40], "audio": True},
        {"delays": [3, 250], "poles": (0.9, -0.5)},
        {"delays": [5], "missing": 0.1},
        {"delays": [5], "poles": (0.6,), "missing": 0.9},
        {"delays": [0], "lengths": (40,)},
        {"delays": [0], "lengths": (12,) * 100 + (1,)},
    ],
    ids=str,
)
def test_it_finds_a_linear_plant(case):
    assert nrmse(**case) < 0.03


def test_only_audio_may_answer_before_its_input():
    assert nrmse([-40]) > 0.9


def test_a_run_follows_the_difference_equation():
    random = np.random.default_rng(0)
    u, measured = random.normal(size=(30, 1)), np.array([1.0, np.nan, -2.0, 0.5, np.nan])
    equation = DifferenceEquation(0.3, np.array([0.5, -0.2]), np.array([[2.0], [1.0]]), np.array([3]))
    past, expected = [1.0, 1.0], []
    for k in range(30):
        expected.append(0.3 + 0.5 * past[-1] - 0.2 * past[-2] + 2 * u[max(k - 3, 0), 0] + u[max(k - 4, 0), 0])
        past.append(measured[k] if k in (0, 2, 3) else expected[-1])
    assert equation.run(u, measured) == pytest.approx(expected)


def test_a_series_is_predicted_to_its_innovations():
    news = np.random.default_rng(0).normal(size=(2, 2000, 1))
    past, future = lfilter([1], [1, -1.8, 0.95], news, axis=1)
    none = np.empty((2000, 0))
    errors = fit_arx([record(none, past)]).predict(none, future) - future
    assert errors[50:].std() == pytest.approx(news[1].std(), rel=0.02)


def test_an_unstable_plant_gets_no_unstable_baseline():
    u = np.random.default_rng(0).normal(size=(500, 1))
    model = fit_arx([record(u, plant(u, [0], (1.02,)))])
    assert model.equations[0].radius < 1.002


@pytest.mark.parametrize("length", [1, 2, 5, 200])
def test_constant_and_absent_signals_give_the_mean(length):
    u, y = np.ones((length, 2)), np.tile([7.0, np.nan], (length, 1))
    assert fit_arx([record(u, y)]).predict(2 * u, y[:0])[:, 0] == pytest.approx(7)


def test_memory_does_not_grow_with_the_data():
    u = np.random.default_rng(0).normal(size=(2_000_000, 1))
    records = [record(u, plant(u, [10]))]
    tracemalloc.start()
    model = fit_arx(records)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 80e6
    assert model.predict(u[:500], records[0].y[:50])[50:] == pytest.approx(records[0].y[50:500], abs=0.01)
