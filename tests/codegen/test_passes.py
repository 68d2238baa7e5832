"""The passes that apply only to some sizes and shapes: each is shown to run, and to change no result."""

import numpy as np
import pytest

import rnngen
from rnngen.codegen.kernels.source import generate
from rnngen.codegen.variant import Variant
from rnngen.oracle import Problem
from rnngen.runtime.pieces import cut_into_pieces
from rnngen.runtime.shards import cut, run_all
from rnngen.spec import load, parse
from rnngen.spec.horizon import horizon_of
from tests.support.kernels import assert_close, assert_objective_matches, draw


@pytest.mark.parametrize(
    ("count", "steps", "marks"),
    [(1, 150, ("k += 16", "(k & 1)")), (5, 70, ("multiply_turned(c, ", "(k & 1)"))],
)
def test_wide_networks(count, steps, marks):
    net = rnngen.compile("gru", sizes={"nh": 27, "nu": 13, "ny": 2})
    code = generate(net.spec, Variant("float64", ("hvp",), batch=count > 1), "net").code
    assert all(mark in code.split("The workspace")[1] for mark in marks)
    w, v, u, y = draw(net, [steps] * count)
    directions = np.random.default_rng(1).normal(size=(6, net.n_weights))
    expected = Problem(net.spec, u=u, y=y).differentiate(w, v, directions)
    objective = net.objective(u=u, y=y)
    assert_close(net, "hvp", directions @ objective.hvp(w, v), expected.hvp)
    assert_close(net, "gradient", directions @ objective.value_and_grad(w)[1], expected.gradient)


def test_a_network_without_feedback_runs_in_pieces():
    net = rnngen.compile("narx_teacher", sizes={"nu": 2, "nh": 3, "lags": 3})
    w, v, [u], [y] = draw(net, [2011])
    assert net.kernels.pieces(len(u), complete=True)
    data = {"u": u, "y": y, "sample_weight": np.linspace(0, 2, len(u))[:, None]}
    state = np.linspace(-1, 1, net.n_state)
    expected = Problem(net.spec, **data, state=state).differentiate(w, v)
    assert_objective_matches(net, net.objective(**data, state=state), w, v, expected)
    assert_close(net, "outputs", net.simulate(w, u, y=y), Problem(net.spec, **data).simulate(w).outputs)


@pytest.mark.parametrize("steps", [256, 257, 271, 1000, 70_001])
@pytest.mark.parametrize("horizon", [0, 1, 4])
def test_pieces_own_each_step_once_and_only_after_the_horizon(steps, horizon):
    pieces = cut_into_pieces(steps, horizon)
    rows = np.arange(steps)[:, None]
    split, owned = pieces.split(rows), pieces.owned()
    np.testing.assert_array_equal(pieces.join(split), rows)
    np.testing.assert_array_equal(split[owned], rows[:, 0])
    assert not owned.reshape(pieces.count, -1)[1:, :horizon].any()


def chain(first):
    return parse(f"""
        inputs = {{ u = 1 }}
        outputs = {{ y = 1 }}
        states = {{ h = 1 }}
        parameters = {{ a = [] }}
        equations = {{ h = "{first}", y = "a * h(k-3)" }}
    """)


def test_horizons():
    assert horizon_of(chain("u(k-2)**2 / 2"), complete=False) == 5
    assert horizon_of(chain("u + h(k-1)"), complete=False) is None
    assert horizon_of(chain("log(u(k-2))"), complete=False) is None
    assert horizon_of(load("narx_teacher", {"lags": 4}), complete=True) == 4
    assert horizon_of(load("narx_teacher"), complete=False) is None


def test_shards_cover_whole_groups_and_small_jobs_have_one():
    runs = cut([500] * 37, lanes=8, nanoseconds_per_step=100)
    assert len(runs) > 1 and all(run.start % 8 == 0 for run in runs)
    assert [i for run in runs for i in run] == list(range(37))
    assert cut([10] * 37, lanes=8, nanoseconds_per_step=100) == [range(37)]


def test_a_failure_on_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_all(lambda shard: 1 / shard and None, [1, 1, 0, 1], threads=3)


@pytest.mark.parametrize("batch", [False, True])
def test_a_weight_gradient_takes_no_room_in_a_step(batch):
    spec = load("lstm", {"nh": 1500})
    assert "BLOCK = 64 " in generate(spec, Variant("float32", ("gradient", "hvp"), batch), "net").code


@pytest.mark.parametrize(("width", "in_registers"), [(5, True), (10, False)])
def test_short_signals_are_cut_and_joined_in_registers(width, in_registers):
    code = generate(load("lstm", {"nh": width}), Variant("float64", ("gradient",)), "net").code
    sweeps = code[code.index("forward_block") :]
    assert ("v_load_across(" in sweeps, "v_append(" in sweeps) == (in_registers, in_registers)


def test_a_list_of_numbers_becomes_one_table():
    numbers = np.random.default_rng(0).integers(-3, 4, (20, 20)) / 4
    text = f'inputs = {{u = 20}}\noutputs = {{y = 20}}\n[equations]\ny = "{numbers.tolist()} @ u"'
    net, u = rnngen.compile(parse(text)), np.eye(20)
    assert np.array_equal(net.simulate([], u), numbers.T)
    code = generate(net.spec, Variant("float64", ("simulate",)), "net").code
    assert code[code.index("simulate_prepare") :].count("v_splat(") < 5


def test_a_memory_that_nothing_is_added_to_spares_its_neighbours():
    # In the backward sweep, both memories are scalars of one row, and b's is cleared for each block.
    spec = parse("""
        outputs = { y = 1 }
        states = { a = 1, b = 1 }
        parameters = { p = [], q = [] }
        [equations]
        "a(k+1)" = "0.9 * a + p * sign(b(k-1) + 1)"
        b = "q"
        y = "a"
    """)
    net = rnngen.compile(spec)
    w, v, [u], [y] = draw(net, [300])
    assert_objective_matches(net, net.objective(u=u, y=y), w, v, Problem(spec, u, y).differentiate(w, v))
