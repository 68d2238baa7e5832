"""`linearize` and `transpose` compose for any leaves and any seed, and derive only what is asked for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rnngen.derive.linearize import direction_of, linearize
from rnngen.derive.recursions import derive
from rnngen.derive.transpose import transpose
from rnngen.ir import build
from rnngen.ir.evaluate import evaluate
from rnngen.ir.node import Op, walk
from rnngen.ir.step import translate
from rnngen.ir.sweep import forward_sweep
from rnngen.oracle import Problem
from rnngen.oracle.interpreter import step_jacobian
from rnngen.runtime.eager import EagerNetwork
from rnngen.spec import load, parse
from tests.support.random_specs import random_spec

SPECS = [load("gru", {"nu": 2, "ny": 2, "nh": 3}), load("narx", {"nu": 2, "lags": 3}), load("statespace")]


def pull_back(backward, w, state, u, dy):
    """Runs a transposed sweep in NumPy, for the adjoints of the weights, the inputs and the first state."""
    spec, network = backward.step.spec, EagerNetwork(backward.step.spec, free_run=True)
    states = [state] + [network.simulate(w, state, u[: k + 1])[1] for k in range(len(u) - 1)]
    later, du = np.zeros(spec.n_state), np.zeros(u.shape)
    totals = {node: 0 for node in walk([backward.result]) if node.op is Op.TOTAL}
    for k in reversed(range(len(u))):

        def leaf(node, k=k, later=later):
            if node.op is Op.WINDOW:
                flat, lag = (later, 1) if node.name == backward.name else (states[k], node.dims[1])
                return flat[spec.state_offset(node.label, lag) :][: node.size]
            return {"w": w, "u": u[k], "dy": dy[k]}[node.name][node.dims[0] :][: node.size]

        terms = [term for total in totals for term in total.args]
        evaluate(
            walk([backward.output, *terms, *(write.value for write in backward.writes)]), leaf, values := {}
        )
        totals = {
            total: so_far + sum(values[term] for term in total.args) for total, so_far in totals.items()
        }
        du[k], earlier = values[backward.output], np.zeros(spec.n_state)
        for m in spec.memories:
            start, older = spec.state_offset(m.name, m.depth), (m.depth - 1) * m.size
            earlier[start + m.size :][:older] = later[start:][:older]
        for write in backward.writes:
            earlier[spec.state_offset(write.memory.name, write.last) :][: write.value.size] += values[
                write.value
            ]
        later = earlier
    evaluate(walk([backward.result], totals.__contains__), leaf, totals)
    return totals[backward.result], du, later


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
def test_a_transpose_from_the_outputs_reaches_weights_inputs_and_state(spec):
    step, random = translate(spec, free_run=True), np.random.default_rng(0)
    along = direction_of(step, [p.name for p in spec.parameters], state=True, inputs=True)
    (tangent,) = linearize([forward_sweep(step, step.outputs)], along, ["tangent"])
    backward = transpose(tangent, build.source("dy", "dy", 0, spec.n_outputs), "pullback")
    point = [random.normal(0, 0.5, shape) for shape in (spec.n_weights, (6, spec.n_inputs), spec.n_state)]
    dy = random.normal(size=(6, spec.n_outputs))

    def score(w, u, state):
        return np.sum(dy * Problem(spec, u, state=state).simulate(w).outputs)

    for which, adjoint in enumerate(pull_back(backward, point[0], point[2], point[1], dy)):
        change = random.normal(size=adjoint.shape)
        up, down = (
            score(*(x + h * change if i == which else x for i, x in enumerate(point))) for h in (1e-6, -1e-6)
        )
        assert np.sum(adjoint * change) == pytest.approx((up - down) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_numpy_evaluation_gives_the_oracles_step_and_jacobian(seed):
    spec, random = parse(random_spec(seed)), np.random.default_rng(seed)
    w, state, u = (random.uniform(0.1, 0.5, size) for size in (spec.n_weights, spec.n_state, spec.n_inputs))
    network, unit = EagerNetwork(spec, free_run=True), np.eye(spec.n_state + spec.n_inputs)
    expected = Problem(spec, np.array([u, u]), state=state).simulate(w)
    assert_allclose(network.simulate(w, state, np.array([u, u]))[0], expected.outputs, rtol=1e-9, atol=1e-12)
    dy, d_next = network.tangent(
        w, state, u[None], None, unit[:, : len(state)], None, unit[:, None, len(state) :]
    )
    assert_allclose(np.hstack([d_next, dy[:, 0]]).T, step_jacobian(spec, w, state, u), rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize(
    ("kernel", "sweeps"),
    [
        ("simulate", "forward"),
        ("gradient", "forward backward"),
        ("hvp", "forward backward tangent curvature"),
        ("jacobian", "forward local"),
    ],
)
def test_only_what_is_asked_for_is_derived(kernel, sweeps):
    assert [*derive(translate(load("grnn")), [kernel])] == sweeps.split()


def test_a_memory_that_the_chosen_parameters_do_not_reach_has_no_adjoint():
    step = translate(load("grnn"))
    backward = derive(step, ["gradient"], direction_of(step, ["C"]))["backward"]
    assert not backward.memories and backward.result.size == step.signals["C"].size
