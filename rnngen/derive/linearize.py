"""Forward mode: the operator Psi_v, which turns a sweep into its derivative along a direction."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rnngen.derive.partials import partial
from rnngen.ir import build
from rnngen.ir.node import DIRECTION, Node, Op, make, walk
from rnngen.ir.step import INPUT_DIRECTION, Step
from rnngen.ir.sweep import Sweep


@dataclass(frozen=True)
class Direction:
    """What to differentiate by: some sources, each with its tangent, and perhaps the initial state."""

    sources: Mapping[Node, Node] = field(default_factory=dict)
    state: bool = False


def direction_of(
    step: Step, parameters: Collection[str] = (), state: bool = False, inputs: bool = False
) -> Direction:
    """Along the vector v, which has these parameters end to end, and along the inputs' own direction."""
    sources, offset = {}, 0
    for p in step.spec.parameters:
        if p.size and p.name in parameters:
            sources[step.signals[p.name]] = build.source(DIRECTION, p.name, offset, p.size)
            offset += p.size
    for u in (step.signals[name] for name, size in step.spec.inputs.items() if size and inputs):
        sources[u] = build.source(INPUT_DIRECTION, u.label, u.dims[0], u.size)
    return Direction(sources, state)


def linearize(sweeps: Sequence[Sweep], along: Direction, names: Sequence[str]) -> list[Sweep]:
    """The tangent of each sweep, under a name of `names`. A sweep must come with those that it reads.

    A memory that the direction never reaches, such as past inputs for the weights, gets no tangent.
    """
    renamed = {sweep.name: name for sweep, name in zip(sweeps, names, strict=True)}
    reached = _reached_memories(sweeps, along)

    def of_leaf(leaf: Node) -> Node | None:
        if leaf.op is Op.WINDOW and (leaf.name, leaf.label) in reached:
            return make(Op.WINDOW, leaf.size, name=renamed[leaf.name], label=leaf.label, dims=leaf.dims)
        return along.sources.get(leaf)

    psi = _Psi(of_leaf, sweeps[0].step.needs_guards)
    return [
        replace(
            replace(
                sweep, writes=tuple(w for w in sweep.writes if (sweep.name, w.memory.name) in reached)
            ).mapped(psi),
            name=renamed[sweep.name],
            memories=tuple(memory for memory in sweep.memories if (sweep.name, memory.name) in reached),
            signals={name: psi(node) for name, node in sweep.signals.items()},
            reads=(*sweep.reads, sweep.name, *(renamed[name] for name in sweep.reads)),
            variables=tuple(along.sources.values()),
        )
        for sweep in sweeps
    ]


def _reached_memories(sweeps: Sequence[Sweep], along: Direction) -> set[tuple[str, str]]:
    """The sweep and name of each memory that changes along the direction, at once or after some steps."""
    # An adjoint flows through every memory that has one.
    reached = [(s.name, m.name) for s in sweeps for m in s.memories if along.state or s.backwards]
    readers = defaultdict(list)
    for sweep in (sweep for sweep in sweeps if not (along.state or sweep.backwards)):
        for write in sweep.writes:
            nodes, memory = walk([write.value]), (sweep.name, write.memory.name)
            reached += [memory] * any(node in along.sources for node in nodes)
            for window in (node for node in nodes if node.op is Op.WINDOW):
                readers[window.name, window.label].append(memory)
    for memory in reached:
        reached += readers.pop(memory, [])
    return set(reached)


class _Psi:
    """`of_leaf` gives a leaf's tangent, or None if it has none.

    With `guarded`, a zero times a non-finite slope is zero, so that a branch not taken leaks no NaN.
    """

    def __init__(self, of_leaf: Callable[[Node], Node | None], guarded: bool) -> None:
        self._of_leaf = of_leaf
        self._guarded = guarded
        self._tangents: dict[Node, Node] = {}
        self._risks: dict[Node, bool] = {}

    def __call__(self, root: Node) -> Node:
        for node in walk([root], stop=self._tangents.__contains__):
            if node not in self._tangents:
                self._tangents[node] = build.spread(self._rule(node), node.size)
        return self._tangents[root]

    def _rule(self, node: Node) -> Node:
        if not node.args:
            return self._of_leaf(node) or build.constant(0)
        tangents = [self._tangents[arg] for arg in node.args]
        if all(tangent.equals(0) for tangent in tangents):
            return build.constant(0)
        if node.op is Op.MAP:
            return self._map_rule(node, tangents)
        if node.op is Op.PRODUCT:
            left, right = map(self._finite, node.args)
            terms = [build.rebuild(node, (left, tangents[1])), build.rebuild(node, (tangents[0], right))]
            return build.add_all(terms, node.size)
        return build.rebuild(node, tangents)

    def _map_rule(self, node: Node, tangents: list[Node]) -> Node:
        a, b = node.args[0], node.args[-1]
        if node.name in build.SELECTS:
            return build.apply(node.name, *node.args[:2], *tangents[2:])
        if node.name == "max":
            return build.apply("if_lt", b, node, *tangents)
        if node.name == "min":
            return build.apply("if_lt", node, b, *tangents)
        if node.name == "guard":
            terms = [build.apply("guard", tangents[0], b), build.apply("guard", a, tangents[1])]
        else:
            moving = [(i, tangent) for i, tangent in enumerate(tangents) if not tangent.equals(0)]
            terms = [self._scaled(partial(node, i), tangent) for i, tangent in moving]
        return build.add_all(terms, node.size)

    def _scaled(self, slope: Node, tangent: Node) -> Node:
        return build.apply("guard" if self._at_risk(slope) else "mul", slope, tangent)

    def _finite(self, factor: Node) -> Node:
        """A matrix product cannot guard each term, so its factor's non-finite elements count as zero."""
        if not (factor.varying and self._at_risk(factor)):
            return factor
        return build.apply(
            "if_lt", build.apply("abs", factor), build.constant(math.inf), factor, build.constant(0)
        )

    def _at_risk(self, root: Node) -> bool:
        if not self._guarded:
            return False
        for node in walk([root], stop=self._risks.__contains__):
            if node not in self._risks:
                self._risks[node] = node.may_be_non_finite or any(self._risks[a] for a in node.args)
        return self._risks[root]
