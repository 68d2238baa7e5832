"""Runs a spec and its tangent in NumPy, with no C compiler: for a few steps, which would not repay one."""

from collections.abc import Mapping, Sequence

import numpy as np

from rnngen.ir.evaluate import Array, evaluate
from rnngen.ir.node import DIRECTION, WEIGHTS, Node, Op, walk
from rnngen.ir.step import INPUT, INPUT_DIRECTION, TARGET, translate
from rnngen.ir.sweep import Sweep, forward_sweep
from rnngen.spec.model import Spec


class EagerNetwork:
    """All is in float64. Steps are an array's last axis but one, and any axes before them broadcast."""

    def __init__(self, spec: Spec, free_run: bool) -> None:
        """Unless it runs freely, each call needs targets, none of them missing."""
        step = translate(spec, complete=True, free_run=free_run)
        self._forward = forward_sweep(step, step.outputs)
        self._tangents: dict[tuple[bool, bool], Sweep] = {}

    def simulate(self, w: Array, state: Array, u: Array, y: Array | None = None) -> tuple[Array, Array]:
        """The outputs, and the last state."""
        return _run([self._forward], [state], {WEIGHTS: w, INPUT: u, TARGET: y})

    def tangent(
        self,
        w: Array,
        state: Array,
        u: Array,
        y: Array | None,
        d_state: Array,
        dw: Array | None,
        du: Array | None,
    ) -> tuple[Array, Array]:
        """The derivatives of those two along directions of the first state, the weights and the inputs."""
        if (key := (dw is not None, du is not None)) not in self._tangents:
            from rnngen.derive.linearize import direction_of, linearize  # sympy is slow to import

            step = self._forward.step
            along = direction_of(step, [p.name for p in step.spec.parameters if key[0]], True, key[1])
            (self._tangents[key],) = linearize([self._forward], along, ["tangent"])
        arrays = {WEIGHTS: w, INPUT: u, TARGET: y, DIRECTION: dw, INPUT_DIRECTION: du}
        return _run([self._forward, self._tangents[key]], [state, d_state], arrays)


def _run(
    sweeps: Sequence[Sweep], firsts: Sequence[Array], given: Mapping[str, Array | None]
) -> tuple[Array, Array]:
    """The last sweep's outputs and state."""
    spec, ends = sweeps[0].step.spec, {sweep.name: sweep.state_and_output for sweep in sweeps}
    arrays = {name: np.asarray(array, np.float64) for name, array in given.items() if array is not None}
    states = {sweep.name: np.asarray(state, np.float64) for sweep, state in zip(sweeps, firsts, strict=True)}
    nodes = walk(ends.values())
    outputs: list[Array] = []

    def leaf(node: Node) -> Array:
        if node.op is Op.WINDOW:
            return states[node.name][..., spec.state_offset(node.label, node.dims[1]) :][..., : node.size]
        values: Array = arrays[node.name][..., node.dims[0] : node.dims[0] + node.size]
        return values[..., len(outputs), :] if node.varying else values

    invariant: dict[Node, Array] = {}
    evaluate([node for node in nodes if not node.varying], leaf, invariant)
    varying, batch = [node for node in nodes if node.varying], states[sweeps[-1].name].shape[:-1]
    batch = np.broadcast_shapes(batch, arrays[INPUT].shape[:-2])
    for _ in range(arrays[INPUT].shape[-2]):
        evaluate(varying, leaf, values := dict(invariant))
        states = {name: values[end][..., : spec.n_state] for name, end in ends.items()}
        outputs.append(
            np.broadcast_to(values[ends[sweeps[-1].name]][..., spec.n_state :], (*batch, spec.n_outputs))
        )
    return np.stack(outputs, axis=-2), np.broadcast_to(states[sweeps[-1].name], (*batch, spec.n_state))
