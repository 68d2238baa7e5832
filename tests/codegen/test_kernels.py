"""The compiled kernels against the oracle and the chapter's recursions.

Compiling dominates the time, so networks are shared between tests, and only some of them run in batches.
"""

import functools

import numpy as np
import pytest

import rnngen
from rnngen.oracle import Problem
from rnngen.spec import builtin_names, load, parse
from tests.support import chapter
from tests.support.kernels import assert_close, assert_objective_matches, draw
from tests.support.random_specs import random_spec

# Widths lie on both sides of 4, 8 and 16 lanes. Other built-ins keep their own sizes.
SIZES = {
    "grnn": {"nu": 2, "ny": 3, "nh": 9, "lags": 2},
    "lrnn": {"nu": 3, "ny": 2, "nh": 7, "lags": 3},
    "ofrnn": {"nu": 2, "ny": 2, "nh": 17, "lags": 4},
    "frnn": {"nu": 3, "ny": 2, "nh": 4, "lags": 3},
    "lstm": {"nu": 2, "ny": 2, "nh": 5},
    "gru": {"nu": 1, "ny": 1, "nh": 16},
    "narx_teacher": {"nu": 2, "ny": 2, "nh": 3},
    "statespace": {"nu": 2, "ny": 2, "nx": 3, "nh": 15},
}

# Each output meets a kink, a pole or saturation, where the inputs are whole numbers and the state is zero.
EDGES = """
name = "edges"
[inputs]
u = 3
[outputs]
root = 3
guarded = 3
ties = 3
power = 3
saturated = 3
forced = 3
[states]
level = 3
[parameters]
a = [3]
b = [3]
[equations]
level = "0.5 * sqrt(level(k-1)) + a**2 + 0.1"
root = "sqrt(max(u + a, 0)) + level"
guarded = "where(u + a > 0, log(u + a), b) + where(u == 0, b, a / u)"
ties = "abs(a * u) + max(a * u, b * u) + min(a + u, a) + relu(b * u)"
power = "abs(u)**(1 + b) + (a * u)**2"
saturated = "sigmoid(1e4 * u + a) + tanh(1e4 * u + b) + softplus(a - 1e4 * abs(u))"
forced = "tanh(a * target(forced)(k-1) + b)"
"""

RANDOM = [f"random{seed}" for seed in range(6)]
SPECS = {"edges": EDGES, **{name: random_spec(seed) for seed, name in enumerate(RANDOM)}}


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


@functools.cache
def network(name, dtype="float64"):
    spec = parse(SPECS[name], f"{name}.toml", None) if name in SPECS else load(name, SIZES.get(name))
    return rnngen.compile(spec, dtype=dtype)


def drop_targets(y):
    rng = np.random.default_rng(1)
    return [np.where(rng.random(sequence.shape) < 0.25, np.nan, sequence) for sequence in y]


def draw_states(net, *count):
    return np.random.default_rng(2).uniform(0.1, 0.5, (*count, net.n_state)).astype(net.dtype)


def assert_matches_oracle(net, w, v, u, y, sample_weight=None, state=None, train_state=False, **options):
    data = {"u": u, "y": y, "sample_weight": sample_weight, "state": state, "train_state": train_state}
    expected = Problem(net.spec, **data).differentiate(w, v)
    assert_objective_matches(net, net.objective(**data, **options), w, v, expected)
    if not train_state:
        outputs, final = net.simulate(w, u, state=state, return_state=True, y=y)
        assert_close(net, "outputs", np.vstack(outputs), expected.outputs)
        assert_close(net, "state", np.atleast_2d(final), expected.state)


@pytest.mark.parametrize("name", [*builtin_names(), RANDOM[4], *slow(RANDOM[3], RANDOM[5])])
def test_one_sequence(name):
    net = network(name)
    w, v, u, y = draw(net, [45])
    assert_matches_oracle(net, w, v, u[0], drop_targets(y)[0], state=draw_states(net))


@pytest.mark.parametrize("name", chapter.NETWORKS)
def test_the_chapters_recursions(name):
    net = network(name)
    w, v, [u], [y] = draw(net, [70])
    expected = chapter.run(name, w, v, u, y, SIZES[name]["nh"], SIZES[name]["lags"])
    assert_close(net, "outputs", net.simulate(w, u), expected.outputs)
    assert_objective_matches(net, net.objective(u=u, y=y), w, v, expected)


@pytest.mark.parametrize(("count", "steps"), [(8, 1), (9, 2), (19, 35)])
@pytest.mark.parametrize("name", ["lrnn", "lstm", RANDOM[1], *slow(RANDOM[0], RANDOM[2])])
def test_batches(name, count, steps):
    net = network(name)
    w, v, u, y = draw(net, [steps] * count)
    assert_matches_oracle(net, w, v, np.array(u), np.array(drop_targets(y)), state=draw_states(net, count))


@pytest.mark.parametrize("steps", [1, 2, 3])
@pytest.mark.parametrize("name", [*chapter.NETWORKS, "lstm", "statespace"])
def test_sequences_no_longer_than_the_delays(name, steps):
    net = network(name)
    w, v, [u], [y] = draw(net, [steps])
    assert_matches_oracle(net, w, v, u, y, state=draw_states(net))


@pytest.mark.parametrize(("name", "count"), [("lrnn", 1), ("lrnn", 9), ("lstm", 1), ("narx_teacher", 1)])
def test_long_sequences_with_and_without_checkpoints(name, count):
    net = network(name)
    w, v, u, y = draw(net, [600] * count)
    y = drop_targets(y)
    expected = Problem(net.spec, u, y).differentiate(w, v)
    assert_close(net, "outputs", np.vstack(net.simulate(w, u, y=y)), expected.outputs)
    for memory in (None, 1):
        assert_objective_matches(net, net.objective(u=u, y=y, memory=memory), w, v, expected)


@pytest.mark.parametrize("steps", [31, 32, 33, 64, 255, 256, 257])
def test_lengths_around_a_block(steps):
    net = network("frnn")
    w, v, [u], [y] = draw(net, [steps])
    assert_matches_oracle(net, w, v, u, y)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", ["lrnn", "lstm"])
def test_a_ragged_list_with_sample_weights(name, threads):
    net = network(name)
    lengths = [6, 1, *[6] * 5, 40, *[6] * 3, 2]
    w, v, u, y = draw(net, lengths)
    weight = [np.maximum(2 * sequence + 1, 0) for sequence in draw(net, lengths, seed=1)[3]]
    state = draw_states(net, len(lengths))
    assert_matches_oracle(net, w, v, u, drop_targets(y), weight, state, threads=threads)


def test_one_state_serves_every_sequence():
    net = network("lstm")
    assert_matches_oracle(net, *draw(net, [5] * 9), state=draw_states(net))


def test_a_sequence_without_any_target():
    net = network("lstm")
    w, v, u, y = draw(net, [5, 7])
    assert_matches_oracle(net, w, v, u, [np.full_like(y[0], np.nan), y[1]])


@pytest.mark.parametrize(
    ("name", "lengths", "memory"),
    [
        ("statespace", [30], None),
        ("lrnn", [1, 20, 2], None),
        ("lrnn", [300], 1),
        ("lstm", [7] * 9, None),
        ("random4", [12, 5], None),
    ],
)
def test_trained_initial_states(name, lengths, memory):
    net = network(name)
    w, _, u, y = draw(net, lengths)
    w = np.append(w, draw_states(net, len(lengths)))
    assert net.objective(u=u, y=y, train_state=True).size == len(w)
    v = np.random.default_rng(3).normal(size=len(w))
    assert_matches_oracle(net, w, v, u, drop_targets(y), train_state=True, memory=memory)


def test_products_at_a_new_point_do_not_reuse_the_last_one():
    net = network("lstm")
    w, v, u, y = draw(net, [20])
    objective = net.objective(u=u, y=y)
    for product in ("hvp", "gnvp"):
        objective.value_and_grad(w)
        w *= 0.9
        expected = getattr(Problem(net.spec, u, y).differentiate(w, v), product)
        assert_close(net, product, getattr(objective, product)(w, v), expected)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_saturated_activations(dtype):
    net = network("lstm", dtype)
    w, v, [u], [y] = draw(net, [30])
    u[::3] *= 1e7
    # Rounding in a saturated slope is multiplied by the huge input, so it must be zero, not merely small.
    assert_matches_oracle(net, w, v, u, y)


@pytest.mark.parametrize("count", [1, 9])
def test_kinks_poles_and_branches_not_taken(count):
    net = network("edges")
    w, v, u, y = draw(net, [25] * count)
    assert_matches_oracle(net, w, v, np.round(2 * np.array(u)), np.array(drop_targets(y)))


@pytest.mark.parametrize(("name", "count"), [("lstm", 1), ("lstm", 19), ("random4", 1)])
def test_float32(name, count):
    net = network(name, "float32")
    w, v, u, y = draw(net, [300 if count == 1 else 35] * count)
    assert_matches_oracle(net, w, v, u, drop_targets(y), state=draw_states(net, count))
    assert net.simulate(w, u[0]).dtype == np.float32
