"""Takes a step; gives every sweep that the kernels run.

simulate    outputs
forward     the loss
tangent     Psi_v of forward
backward    the gradient: the transpose of tangent
curvature   H v: Psi_v of backward
gauss       J^T J v: the transpose of tangent, seeded with Psi_v of the residuals
local       one row of one step's Jacobian: the transpose of tangent, seeded by the caller
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from rnngen.derive.tangent import Tangent
from rnngen.derive.transpose import transpose
from rnngen.ir import build
from rnngen.ir.index import Index
from rnngen.ir.node import DIRECTION, WEIGHTS, Node, Op, make, walk
from rnngen.ir.step import Step
from rnngen.ir.sweep import BACKWARD, CURVATURE, FORWARD, GAUSS, LOCAL, SEED, SIMULATE, TANGENT, Sweep, Write
from rnngen.spec.model import Memory, Spec

_PSI = {WEIGHTS: DIRECTION, FORWARD: TANGENT, BACKWARD: CURVATURE}
# Where these occur, an exact zero can meet a slope that is not finite.
_NEED_GUARDS = (*build.SELECTS, "min", "max", "sqrt", "pow")


@dataclass(frozen=True)
class Recursions:
    """The sweeps, and under each sweep's name what it computes for each of the step's named signals."""

    step: Step
    sweeps: Mapping[str, Sweep]
    signals: Mapping[str, Mapping[str, Node]]


def derive(step: Step, train_state: bool = False) -> Recursions:
    """Without `train_state`, memories that no weight reaches, such as past inputs, get no derivatives."""
    memories = step.spec.memories
    values = {memory: step.signals[memory.name] for memory in memories}
    writes = tuple(Write(memory, value) for memory, value in values.items())
    forward = Sweep(FORWARD, memories, writes, result=build.sum_of(build.total(step.loss)))
    active = memories if train_state else reached_by({p.name for p in step.spec.parameters}, values)
    psi = _psi(active, needs_guards(step.spec, forward.roots))
    moved = tuple(Write(memory, psi(step.signals[memory.name])) for memory in active)
    tangent = Sweep(TANGENT, active, moved, reads=(FORWARD,))

    residuals = psi(step.residuals)
    ones = build.constant(1, step.loss.size)
    backward, adjoints = _reverse(BACKWARD, step, tangent, psi(step.loss), ones)
    curvature = replace(backward.mapped(psi), name=CURVATURE, reads=(FORWARD, BACKWARD, TANGENT))
    gauss, products = _reverse(GAUSS, step, tangent, residuals, residuals)
    local, _ = _reverse(LOCAL, step, tangent, residuals, build.source(SEED, SEED, 0, residuals.size))
    local = replace(local, writes=tuple(replace(w, value=psi.bounded(w.value)) for w in local.writes))
    simulate = Sweep(SIMULATE, memories, writes, output=step.outputs)
    sweeps = (
        simulate,
        forward,
        backward,
        tangent,
        curvature,
        replace(gauss, reads=(FORWARD, TANGENT)),
        local,
    )

    tangents = {name: psi(node) for name, node in step.signals.items()}
    first_order = {name: adjoints[node] for name, node in tangents.items() if node in adjoints}
    signals = {
        FORWARD: step.signals,
        TANGENT: tangents,
        BACKWARD: first_order,
        CURVATURE: {name: psi(node) for name, node in first_order.items()},
        GAUSS: {name: products[node] for name, node in tangents.items() if node in products},
    }
    return Recursions(step, {sweep.name: sweep for sweep in sweeps}, signals)


def reached_by(parameters: set[str], values: Mapping[Memory, Node]) -> tuple[Memory, ...]:
    """The memories whose values depend on these parameters, at once or after some steps."""
    reads = {
        memory: {node.label for node in walk([value]) if node.op is Op.WINDOW or node.name == WEIGHTS}
        for memory, value in values.items()
    }
    reached = set(parameters)
    while more := {m.name for m, labels in reads.items() if m.name not in reached and labels & reached}:
        reached |= more
    return tuple(memory for memory in values if memory.name in reached)


def needs_guards(spec: Spec, roots: list[Node]) -> bool:
    return bool(spec.losses) or any(node.calls(*_NEED_GUARDS) for node in walk(roots))


def _psi(active: tuple[Memory, ...], guarded: bool) -> Tangent:
    names = {memory.name for memory in active}

    def of_leaf(leaf: Node) -> Node | None:
        if leaf.name not in _PSI or (leaf.op is Op.WINDOW and leaf.label not in names):
            return None
        return make(leaf.op, leaf.size, name=_PSI[leaf.name], label=leaf.label, dims=leaf.dims)

    return Tangent(of_leaf, guarded)


def _reverse(name: str, step: Step, tangent: Sweep, end: Node, seed: Node) -> tuple[Sweep, dict[Node, Node]]:
    """The sweep that carries `seed`, the adjoint of the linear node `end`, back to the weights."""
    later = [(w.value, build.window(name, w.memory.name, w.memory.size, 0, 0)) for w in tangent.writes]
    adjoints = transpose(
        [(end, seed), *later], lambda node: not node.args and node.name in (DIRECTION, TANGENT)
    )
    memories = {memory.name: memory for memory in tangent.memories}
    leaves = [(leaf, adjoint) for leaf, adjoint in adjoints.items() if not leaf.args]
    writes = tuple(Write(memories[leaf.label], value, *leaf.dims) for leaf, value in leaves if leaf.varying)
    parts = [(Index.span(leaf.dims[0], leaf.size), value) for leaf, value in leaves if not leaf.varying]
    gradient = build.scatter(step.spec.n_weights, parts) if step.spec.n_weights else None
    return Sweep(name, tangent.memories, writes, gradient, backwards=True, reads=(FORWARD,)), adjoints
