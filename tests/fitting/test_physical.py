"""Grey-box fits: physical units, bounds, a spec's own loss, and standard errors."""

import numpy as np
import pytest

import rnngen
from rnngen import spec as specs
from rnngen.errors import DataError
from tests.support.paths import EXAMPLES

LAG = """
physical = true
sample_time = 0.5
[inputs]
u = 1
[outputs]
y = 1
[parameters]
tau = { shape = [], init = 10, min = 0.5 }
gain = { shape = [], init = 100 }
"""
RATE = '[equations]\n"der(y)" = "(gain * u - y) / tau"\n'


def record(seed, noise=1.0):
    """tau is 4 and gain 250, from a start at 300."""
    random = np.random.default_rng(seed)
    u, y, kept = np.repeat(random.uniform(0, 2, 20), 15), [300.0], np.exp(-0.5 / 4)
    for value in u[:-1]:
        y.append(kept * y[-1] + (1 - kept) * 250 * value)
    return u, y + random.normal(0, noise, len(u))


def fitted(text, u, y, **options):
    return rnngen.fit(specs.parse(text), u, y, **{"starts": 1, "threads": 1} | options)


def test_parameters_are_physical_and_their_errors_match_their_scatter():
    models = [fitted(LAG + RATE, *record(seed)) for seed in range(30)]
    for name, true in (("tau", 4), ("gain", 250)):
        scores = [(model.parameters[name] - true) / model.standard_errors[name] for model in models]
        assert 0.65 < np.sqrt(np.mean(np.square(scores))) < 1.35
    assert models[0].state == pytest.approx([300], abs=2)
    assert models[0].training.warnings == ()


def test_parameters_that_only_appear_together_are_named():
    text = LAG + "valve = { shape = [], init = 2 }\nheld = { shape = [], init = 1, fixed = true }\n"
    with pytest.warns(rnngen.Warning, match="cannot tell apart"):
        model = fitted(text + RATE.replace("gain", "gain * valve * held"), *record(0))
    (warning,) = model.training.warnings
    assert "cannot tell apart gain, valve:" in warning
    errors = model.standard_errors
    assert errors["gain"] == errors["valve"] == np.inf
    assert errors["held"] == 0 < errors["tau"] < 0.1
    assert model.parameters["held"] == 1


def test_spikes_are_set_aside():
    u, y = record(0)
    y[25::10] += 500
    with pytest.warns(rnngen.Warning, match="set aside 28 values"):
        assert fitted(LAG + RATE, u, y).parameters["gain"] == pytest.approx(250, abs=1)


def test_a_huber_loss_ignores_outliers_and_a_bound_holds():
    u, y = record(0)
    # Bursts are too long to be set aside as spikes.
    y[np.arange(len(y)) % 60 >= 52] += 400
    squared = fitted(LAG + RATE + '[loss]\ny = "(y - target(y))**2"', u, y)
    assert abs(squared.parameters["gain"] - 250) > 20
    text = LAG.replace("min = 0.5", "min = 4.05") + RATE + '[loss]\ny = "huber(y - target(y), 1)"'
    robust = fitted(text, u, y).parameters
    assert robust["gain"] == pytest.approx(250, abs=1)
    assert robust["tau"] == 4.05


def test_a_spec_that_is_never_finite_says_so():
    with pytest.raises(DataError, match="no finite loss"):
        fitted(LAG + RATE.replace("gain * u", "gain * sqrt(-1 - u)"), *record(0))


@pytest.mark.parametrize(
    ("unit", "words"), [(1e200, "step 0, column 0: .* too large"), (1e-200, "too small")]
)
def test_units_that_cannot_be_squared_are_refused(unit, words):
    u, y = record(0)
    with pytest.raises(DataError, match=words):
        fitted(LAG + RATE, u, y * unit)


def test_very_many_records_are_searched_in_part_and_each_gets_its_state():
    u, y = (np.concatenate(parts).reshape(-1, 10, 1) for parts in zip(*map(record, range(70)), strict=True))
    model = fitted(LAG + RATE, u, y)
    assert model.training.method == "lm"
    assert model.training.rmse < 1
    assert model.parameters["tau"] == pytest.approx(4, rel=0.003)


@pytest.mark.parametrize("name", ["tanks", "emps", "ced"])
def test_the_example_plants_are_valid_specs(name):
    assert specs.load(EXAMPLES / f"{name}.toml").physical
