"""Training takes no derivatives by fixed parameters, and nothing else changes."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rnngen
from rnngen.optim import Penalized
from rnngen.spec import parse

TEXT = """
sizes = { n = 4 }
inputs = { u = 1 }
outputs = { y = 1 }
states = { h = "n", z = 1 }
[parameters]
W = { shape = ["n", "n"], fixed = true }
a = { shape = [], init = 0.3 }
B = { shape = ["n", 1], fixed = true }
C = [1, "n"]
[equations]
h = "tanh(W @ h(k-1) + B @ u)"
z = "a * z(k-1) + u"
y = "C @ h + z"
"""


def problem(lengths=(60,), n=4, **options):
    net, random = rnngen.compile(parse(TEXT, sizes={"n": n})), np.random.default_rng(0)
    u, y = ([random.normal(size=(steps, 1)) for steps in lengths] for _ in "uy")
    objective = net.objective(u, y, **options)
    return objective, np.append(net.init(0), random.normal(size=objective.size - net.n_weights))


@pytest.mark.parametrize(
    ("lengths", "train_state", "states"),
    [((60,), False, False), ((30,) * 5, True, False), ((9, 30), True, True)],
)
def test_holding_fixed_leaves_out_their_derivatives_and_no_others(lengths, train_state, states):
    whole, x = problem(lengths, train_state=train_state)
    held, v = (
        pickle.loads(pickle.dumps(whole.holding_fixed(states))),
        np.random.default_rng(1).normal(size=len(x)),
    )
    free = ~held.fixed
    assert whole.value_and_grad(x)[1][~free].all() and held.value(x) == whole.value(x)
    assert_allclose(held.value_and_grad(x)[1], free * whole.value_and_grad(x)[1], atol=1e-12)
    assert_allclose(held.hvp(x, v), free * whole.hvp(x, free * v), atol=1e-11)
    assert_allclose(held.gnvp(x, v), free * whole.gnvp(x, free * v), atol=1e-11)
    assert_allclose(held.normal_matrix(x), whole.normal_matrix(x)[np.ix_(free, free)], atol=1e-11)


class Forwarding:
    """A user's wrapper, which adds a term and passes on whatever it lacks."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def value(self, w):
        return self.inner.value(w) + 1000


def test_minimize_sees_wrappers_penalties_and_changed_masks():
    objective, w = problem()
    also = np.arange(len(w)) == len(w) - 1
    penalised = Penalized(objective, l2=np.linspace(1, 2, len(w)))
    found = rnngen.minimize(penalised, w, "lm", fixed=also).x
    assert (found == w)[objective.fixed | also].all()
    assert_allclose(penalised.value_and_grad(found)[1][~objective.fixed & ~also], 0, atol=1e-5)

    wrapper = Forwarding(objective)
    wrapper.value_and_grad = lambda w: (wrapper.value(w), objective.value_and_grad(w)[1])
    assert min(rnngen.minimize(wrapper, w, "lm", max_iter=3).history) > 1000

    replaced, _ = problem()
    replaced.value_and_grad = wrapper.value_and_grad
    assert rnngen.minimize(replaced, w, "adam", max_iter=1, diagnose=False).history[0] > 1000

    objective.fixed = None
    assert (rnngen.minimize(objective, w, "lm", max_iter=3).x != w).all()


def test_lm_on_a_reservoir_needs_memory_only_for_the_free_weights():
    objective, w = problem((400,), n=300)
    tracemalloc.start()
    result = rnngen.minimize(objective, w, "lm", max_iter=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # S alone would take 430 MB for all the weights.
    assert peak < 100e6 and objective.value(result.x) < 0.5 * objective.value(w)
