"""Takes a step; gives the forward recursion of its derivatives by the free weights, for online learning."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from rnngen.derive.recursions import needs_guards, reached_by
from rnngen.derive.tangent import Tangent
from rnngen.ir import build
from rnngen.ir.index import Index
from rnngen.ir.node import DIRECTION, WEIGHTS, Node, Op, make
from rnngen.ir.step import Step
from rnngen.ir.sweep import FORWARD, TANGENT
from rnngen.spec.model import Memory


@dataclass(frozen=True)
class Sensitivity:
    values: Mapping[Memory, Node]  # what the step leaves in each memory
    tangents: Mapping[Memory, Node]  # Psi_v of that, for the memories that a free weight reaches
    rows: Node  # Psi_v of the quantities asked for


def sensitivity(step: Step, quantities: Node, second_order: Sequence[str] = ()) -> Sensitivity:
    """Each element of the parameters in `second_order` adds rows: those of the quantities' slope by it.

    That slope has a recursion of its own, whose memories follow the spec's.
    """
    own = {memory: step.signals[memory.name] for memory in step.spec.memories}
    guarded = needs_guards(step.spec, [quantities, *own.values()])
    values, wanted = dict(own), [quantities]
    for name in second_order:
        parameter = step.signals[name]
        for element in range(parameter.size):
            unit = build.scatter(parameter.size, [(Index([element]), build.constant(1))])
            suffix = f" by {name}[{element}]"
            moving = reached_by({name}, own)
            slope = Tangent(_leaf_rule({name: unit}, moving, FORWARD, suffix), guarded)
            values |= {
                replace(m, name=m.name + suffix, label=m.label + suffix): slope(own[m]) for m in moving
            }
            wanted.append(slope(quantities))

    free = [p for p in step.spec.parameters if p.size and not p.fixed]
    directions = {p.name: build.source(DIRECTION, p.name, 0, p.size) for p in free}
    moving = reached_by(set(directions), values)
    psi = Tangent(_leaf_rule(directions, moving, TANGENT), guarded)
    return Sensitivity(values, {memory: psi(values[memory]) for memory in moving}, psi(build.concat(wanted)))


def _leaf_rule(
    parameters: Mapping[str, Node], moving: Sequence[Memory], sweep: str, suffix: str = ""
) -> Callable[[Node], Node | None]:
    names = {memory.name for memory in moving}

    def of_leaf(leaf: Node) -> Node | None:
        if leaf.op is Op.WINDOW and leaf.label in names:
            return make(Op.WINDOW, leaf.size, name=sweep, label=leaf.label + suffix, dims=leaf.dims)
        return parameters.get(leaf.label) if leaf.name == WEIGHTS else None

    return of_leaf
