"""Reverse mode: runs a linearised sweep backwards, from the adjoint of its output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence

from rnngen.ir import build
from rnngen.ir.index import Index
from rnngen.ir.node import Node, Op, dependents
from rnngen.ir.sweep import Sweep, Write


def transpose(linear: Sweep, seed: Node, name: str) -> Sweep:
    """The sweep that carries `seed`, the adjoint of each step's output, back to the direction.

    Its result is the adjoint of v, and its output that of the inputs. Its memories start from the adjoint of
    the final state, and end as that of the initial one.
    """
    assert linear.output and not linear.backwards
    memories = {memory.name: memory for memory in linear.memories}
    later = [(w.value, build.window(name, w.memory.name, w.memory.size, 0, 0)) for w in linear.writes]
    variables = set(linear.variables)
    adjoints = _adjoints(
        [(linear.output, seed), *later],
        lambda node: node in variables or (node.op is Op.WINDOW and node.name == linear.name),
    )

    def collected(varying: bool) -> Node | None:
        sources = [source for source in linear.variables if source.varying == varying]
        parts = [(Index.span(x.dims[0], x.size), adjoints[x]) for x in sources if x in adjoints]
        return build.scatter(sum(source.size for source in sources), parts) if sources else None

    # Signals that differ by a constant share a tangent, whose adjoint is the earliest's. A concatenation has
    # none of its own: a product passes it straight to the parts.
    owners = {node: signal for signal, node in reversed(list(linear.signals.items())) if node in adjoints}
    signals = {signal: adjoints[node] for node, signal in owners.items() if not node.is_concatenation}
    # A seed that is itself a tangent needs the linearised sweep to have run.
    seeded_by_tangent = seed is linear.output
    return Sweep(
        name,
        linear.step,
        linear.memories,
        tuple(Write(memories[x.label], value, *x.dims) for x, value in adjoints.items() if x.op is Op.WINDOW),
        signals,
        result=collected(varying=False),
        output=collected(varying=True),
        backwards=True,
        reads=(*linear.reads, linear.name) if seeded_by_tangent else linear.reads,
    )


def _adjoints(seeds: Sequence[tuple[Node, Node]], is_variable: Callable[[Node], bool]) -> dict[Node, Node]:
    """`seeds` pairs linear nodes with their adjoints at one step.

    The adjoint of a node that holds for the whole call is summed over the steps.
    """
    linear = dependents((node for node, _ in seeds), is_variable)
    per_step: dict[Node, list[Node]] = defaultdict(list)
    per_call: dict[Node, list[Node]] = defaultdict(list)
    for node, seed in seeds:
        per_step[node].append(seed)
    adjoints = {}
    for node in reversed(linear):
        adjoint = build.add_all(per_step[node], node.size)
        if not node.varying:
            adjoint = build.add_all([build.total(adjoint), *per_call[node]], node.size)
        adjoints[node] = adjoint
        for arg, share in _shares(node, adjoint, linear):
            (per_step if node.varying else per_call)[arg].append(share)
    return adjoints


def _shares(node: Node, adjoint: Node, linear: Container[Node]) -> Iterator[tuple[Node, Node]]:
    for position, arg in enumerate(node.args):
        if arg not in linear:
            continue
        match node.op:
            case Op.MAP:
                share = _map_share(node, position, adjoint, linear)
                yield arg, share if arg.size == node.size else build.sum_of(share)
            case Op.PRODUCT:
                yield from _product_shares(node, position, adjoint)
            case Op.GATHER:
                yield arg, build.scatter(arg.size, [(node.indexes[0], adjoint)])
            case Op.SCATTER:
                yield arg, build.gather(adjoint, node.indexes[position])


def _map_share(node: Node, position: int, adjoint: Node, linear: Container[Node]) -> Node:
    # An element-wise linear map is its own transpose, one argument at a time.
    others = [build.constant(0) if arg in linear else arg for arg in node.args]
    return build.apply(node.name, *others[:position], adjoint, *others[position + 1 :])


def _product_shares(node: Node, position: int, adjoint: Node) -> Iterator[tuple[Node, Node]]:
    (left, right), (m, k, n) = node.args, node.dims
    if position == 0:
        yield left, build.product(adjoint, build.transpose(right, k, n), m, n, k)
    elif n == 1 and right.is_concatenation and not left.varying:
        # Only the columns that meet a part: a bias or an input needs no adjoint.
        for index, part in right.parts:
            columns = build.transpose(build.columns_of(left, m, index), m, part.size)
            yield part, build.product(columns, adjoint, part.size, m, 1)
    else:
        yield right, build.product(build.transpose(left, m, k), adjoint, k, m, n)
