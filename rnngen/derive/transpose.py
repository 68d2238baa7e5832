"""Reverse mode: takes a linear program and adjoints of its results; gives the adjoint of each node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence

from rnngen.ir import build
from rnngen.ir.node import Node, Op, walk


def transpose(seeds: Sequence[tuple[Node, Node]], is_variable: Callable[[Node], bool]) -> dict[Node, Node]:
    """`seeds` pairs linear nodes with their adjoints at one step.

    The adjoint of a node that holds for the whole call is summed over the steps.
    """
    linear: dict[Node, None] = {}
    for node in walk(node for node, _ in seeds):
        if is_variable(node) or any(arg in linear for arg in node.args):
            linear[node] = None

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
    elif n == 1 and right.op is Op.SCATTER and not left.varying and all(at.injective for at in right.indexes):
        # Only the columns that meet a part: a bias or an input needs no adjoint.
        for index, part in right.parts:
            columns = build.transpose(build.columns_of(left, m, index), m, part.size)
            yield part, build.product(columns, adjoint, part.size, m, 1)
    else:
        yield right, build.product(build.transpose(left, m, k), adjoint, k, m, n)
