"""Arrays of every kind, through every entry that takes one; and lists of unequal sequences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rnngen
from rnngen.errors import DataError
from rnngen.spec import parse
from tests.support.small_network import NET, U, W, Y, data

SINGLE = rnngen.compile("grnn", sizes={"nh": 4})
ARGUMENTS = {
    name: np.round(3 * array)
    for name, array in {"w": W, "v": W[::-1], "u": U, "y": Y, "state": U.ravel()[: NET.n_state]}.items()
}


def everything(w, v, u, y, state):
    objective = NET.objective(u, y, state=state)
    learner, tracker = rnngen.online(NET, w, rate=1e-3), rnngen.adapt(NET, rate=1e-3)
    learner.state = state
    return [
        NET.simulate(w, u),
        *NET.simulate(w, u, state, True),
        *objective.value_and_grad(w),
        objective.hvp(w, v),
        learner.predict(u),
        learner.run(u, y),
        learner.w,
        learner.state,
        tracker.run(u, y),
        tracker.predict(u),
    ]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def table(array, dtype=None):
    return (pd.DataFrame if array.ndim == 2 else pd.Series)(array, dtype=dtype)


def tensor(array):
    return pytest.importorskip("torch").tensor(array.copy(), requires_grad=True)


DISGUISES = {
    "plain": np.copy,
    "integer": lambda a: a.astype(np.int16),
    "float32": lambda a: a.astype(np.float32),
    "big-endian": lambda a: a.astype(">f8"),
    "object": lambda a: a.astype(object),
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=0)[::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "unaligned": lambda a: np.frombuffer(bytearray(b"\0" + a.tobytes()), offset=1).reshape(a.shape),
    "read-only": read_only,
    "masked": np.ma.array,
    "list": np.ndarray.tolist,
    "pandas": table,
    "nullable": lambda a: table(a, "Int64"),
}


@pytest.mark.parametrize(
    "disguise", [*DISGUISES.values(), pytest.param(tensor, marks=pytest.mark.slow)], ids=[*DISGUISES, "torch"]
)
def test_any_array_of_the_same_numbers_gives_the_same_result_and_stays_as_it_is(disguise):
    given = {name: disguise(array.copy()) for name, array in ARGUMENTS.items()}
    for actual, expected in zip(everything(**given), everything(**ARGUMENTS), strict=True):
        assert_array_equal(actual, expected, strict=True)
    for name, array in given.items():
        assert_array_equal(array.detach() if disguise is tensor else array, ARGUMENTS[name])


def test_booleans_and_broadcast_arrays_are_numbers():
    assert_array_equal(NET.simulate(W, U > 0), NET.simulate(W, (U > 0) * 1.0))
    assert_array_equal(NET.simulate(W, np.broadcast_to(U[0], U.shape)), NET.simulate(W, U[[0] * len(U)]))


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda a: a * 1j,
        lambda a: (a * 1j).astype(object),
        lambda a: a.astype(str),
        lambda a: a.astype(str).astype(object),
        lambda a: a.astype("m8[s]"),
        lambda a: a[..., 1:],
        lambda a: np.atleast_2d(a).T,
        lambda a: a[None, None],
        lambda a: iter(a),
        lambda a: {"a": a},
        lambda a: 1.0,
    ],
)
def test_anything_else_is_refused_by_name(name, spoil):
    with pytest.raises(DataError, match=f"^{name} must"):
        everything(**ARGUMENTS | {name: spoil(ARGUMENTS[name])})


def test_masked_and_absent_targets_are_missing():
    y = ARGUMENTS["y"]
    expected = NET.objective(U, np.where(y > 1, np.nan, y)).value(W)
    for given in (np.ma.masked_greater(y.astype(int), 1), table(y, "Int64").mask(y > 1)):
        assert NET.objective(U, given).value(W) == expected < NET.objective(U, y).value(W)


def test_no_result_is_a_view_of_an_argument_or_of_another():
    arrays = [*ARGUMENTS.values(), *map(np.asarray, everything(**ARGUMENTS))]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


@pytest.mark.parametrize("lengths", [[1, 3], [0, 2], [3, 0, 1], [2, 2]])
@pytest.mark.parametrize("convert", [list, np.array, lambda x: pd.Series(x, dtype=float)])
def test_flat_sequences_of_one_signal_make_a_list(lengths, convert):
    outputs = SINGLE.simulate(SINGLE.init(), [convert([0.5] * steps) for steps in lengths])
    assert [y.shape for y in outputs] == [(steps, 1) for steps in lengths]


def test_a_list_may_hold_empty_sequences():
    objective = NET.objective([[], U, U[:0]], [[], Y, Y[:0]])
    assert_allclose(objective.value_and_grad(W)[1], NET.objective(U, Y).value_and_grad(W)[1], rtol=1e-13)
    assert NET.simulate(W, []) == []
    assert rnngen.online(NET).run([], []).shape == rnngen.adapt(NET).run([], []).shape == (0, 3)


def test_memory_that_cannot_be_had_is_an_error():
    u, y = (np.broadcast_to(0.0, (10**15, width)) for width in (2, 3))
    for call in (
        lambda u, y: NET.simulate(W, u),
        NET.objective,
        rnngen.online(NET).run,
        rnngen.adapt(NET).run,
    ):
        with pytest.raises(DataError, match="not enough memory"):
            call(u, y)


LENGTHS = np.random.default_rng(0).permutation([0, 1, *range(50, 95)]).tolist()


@pytest.mark.parametrize("train_state", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_unequal_sequences_in_a_batch_give_the_sum_of_their_own_results(train_state):
    assert NET.kernels.suits_batch(LENGTHS)
    u, y = (np.split(rows, np.cumsum(LENGTHS)[:-1]) for rows in data(sum(LENGTHS)))
    weight = [np.abs(rows[:, 0]) for rows in u]
    y[3][-1, 0] = np.nan
    states, directions = np.random.default_rng(1).uniform(-1, 1, (2, len(u), NET.n_state))
    for i, outputs in enumerate(NET.simulate(W, u, states)):
        assert_allclose(outputs, NET.simulate(W, u[i], states[i]), atol=1e-13, strict=True)
    assert_allclose(NET.simulate(W, u, states, True)[1][5], NET.simulate(W, u[5], states[5], True)[1])

    def results(chosen, **options):
        u_part, y_part, weight_part = ([rows[i] for i in chosen] for rows in (u, y, weight))
        objective = NET.objective(
            u_part,
            y_part,
            sample_weight=weight_part,
            state=states[chosen],
            train_state=train_state,
            **options,
        )
        x, v = (np.append(W, rows[chosen] if train_state else []) for rows in (states, directions))
        value, gradient = objective.value_and_grad(x)
        vectors = np.array([gradient, objective.hvp(x, v)])
        spread = np.zeros((2, *states.shape))
        if train_state:
            spread[:, chosen] = vectors[:, len(W) :].reshape(2, len(chosen), -1)
        return np.concatenate([[value], vectors[:, : len(W)].ravel(), spread.ravel()])

    expected = sum(results([i]) for i, steps in enumerate(LENGTHS) if steps)
    for options in ({}, {"memory": 1}):
        assert_allclose(results([*range(len(u))], **options), expected, rtol=1e-11, atol=1e-11)


def test_a_signal_that_overflows_in_the_padding_spoils_nothing():
    net = rnngen.compile(
        parse("""
        inputs = { u = 1 }
        outputs = { y = 1 }
        parameters = { a = [] }
        equations = { y = "a * y(k-1) + log(u)" }
        """)
    )
    u = [np.full(steps, 2.0) for steps in LENGTHS]
    assert net.kernels.suits_batch(LENGTHS)
    alone = [net.objective(rows, rows).value_and_grad([0.5]) for rows in u if len(rows)]
    expected = np.sum([[value, *gradient] for value, gradient in alone], axis=0)
    objective = net.objective(u, u)
    assert_allclose([objective.value([0.5]), *objective.value_and_grad([0.5])[1]], expected, rtol=1e-12)
