"""The setting `delays`."""

import numpy as np
import pytest

from rnngen.errors import SpecError
from rnngen.oracle import Problem
from rnngen.spec import builtin_names, load, parse, with_delays

EVERY_READING = """sample_time = 0.1
sizes = { d = 3 }
inputs = { u = 2, "v[i] for i in range(2)" = 1, unused = 1 }
outputs = { y = 1 }
states = { x = 2 }
parameters = { B = [2, 2], c = [6] }

[equations]
"der(x)" = "tanh(B @ u) - x + v[0](k-2)"
y = "sum(x) + c @ taps(u, 0, 2) + v[1]"

[loss]
y = "(y - target(y))**2 * (1 + v[0]**2)"
"""


def shifted(u, delays):
    return np.column_stack([np.r_[np.zeros(d), x][: len(u)] for x, d in zip(u.T, delays, strict=True)])


@pytest.mark.parametrize("delays", [(1, 0, 0, 0, 0), (7, 2, 3, 1, 4), (0, 0, 0, 0, 2)])
def test_every_reading_of_an_input_is_delayed_and_the_lines_come_last(delays):
    plain, random = parse(EVERY_READING), np.random.default_rng(0)
    spec = with_delays(plain, delays)
    u, y, w = random.normal(size=(20, 5)), random.normal(size=(20, 1)), random.normal(size=plain.n_weights)
    found, expected = Problem(spec, u, y).simulate(w), Problem(plain, shifted(u, delays), y).simulate(w)
    assert np.array_equal(found.outputs, expected.outputs) and found.value == expected.value
    lines = [x[len(u) - d :] for x, d in zip(u.T, delays, strict=True)]
    assert np.array_equal(found.state[0], np.concatenate([expected.state[0], *lines]))
    assert (spec.delays, spec.n_undelayed_state) == (delays, plain.n_state)


@pytest.mark.parametrize("name", builtin_names())
def test_dropping_the_setting_gives_back_the_text(name):
    plain = load(name, sample_time=0.1)
    spec = with_delays(with_delays(plain, [9] * plain.n_inputs), np.full(plain.n_inputs, 5000))
    assert spec.n_state == plain.n_state + 5000 * plain.n_inputs
    assert (spec.name, spec.sizes, spec.sample_time) == (plain.name, plain.sizes, 0.1)
    for nothing in (None, [0] * plain.n_inputs):
        assert with_delays(spec, nothing).source == plain.source


def test_a_dead_time_may_be_a_size():
    text = 'delays = ["d", "d + 1", 0, 0, 0]\n' + EVERY_READING
    assert parse(text, sizes={"d": 8}).delays == (8, 9, 0, 0, 0)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("4", "is a list"),
        ("[4]", "so 5, but it has 1"),
        ("[-1, 0, 0, 0, 0]", "cannot be negative"),
        ("[1.5, 0, 0, 0, 0]", "whole number"),
        ("[true, 0, 0, 0, 0]", ""),
        ("[[1, 2], 0, 0, 0, 0]", "must be a number"),
        ("[1000001, 0, 0, 0, 0]", "over the limit of 1,000,000"),
    ],
)
def test_a_mistake_is_named_with_its_line(value, words):
    with pytest.raises(SpecError, match=f"plant.toml:2: .*{words}"):
        parse(f"\ndelays = {value}\n{EVERY_READING}", "plant.toml")


@pytest.mark.parametrize("delays", [3, [1, 2], [0.5], "4", [-1]])
def test_with_delays_refuses_what_is_not_samples(delays):
    with pytest.raises(SpecError, match="samples"):
        with_delays(load("linear"), delays)
