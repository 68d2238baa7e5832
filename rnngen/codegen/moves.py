"""Statements for the nodes that move elements: gathers, concatenations and sums."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rnngen.codegen import tree
from rnngen.codegen.body import Body
from rnngen.codegen.places import Place, whole_vectors
from rnngen.codegen.printer import digits
from rnngen.codegen.target import MOST_LANES
from rnngen.codegen.tree import ELEMENT, Integer, Statement, Symbol, Type
from rnngen.ir import build
from rnngen.ir.index import Index
from rnngen.ir.node import Node, Op

# Fewer constants are stored one by one, where the C compiler can see them.
_FEWEST_TABULATED = 8


@dataclass(frozen=True)
class _Nest:
    """Loops over an index. In them, `run` positions from `position` on follow one another."""

    loops: list[tree.Loop]
    position: Integer
    count: Integer  # how many positions came before
    run: int

    def around(self, statement: Statement) -> Statement:
        for loop in reversed(self.loops):
            statement = replace(loop, body=[statement])
        return statement


def _nest(body: Body, node: Node, index: Index, shortest_run: int) -> _Nest:
    if index.axes is None:
        name, j = body.locals.fresh(body.names.stem(node), "order"), Symbol(Type.INT, "j")
        body.add(tree.ConstantArray(name, [[*map(str, index.positions)]], len(index), element=Type.INT))
        return _Nest(
            [tree.Loop(j, len(index))], tree.Operation(Type.INT, "[]", (tree.pointer(name), j)), j, 1
        )
    axes = list(index.axes)
    run = axes.pop()[0] if axes and axes[-1][1] == 1 and axes[-1][0] >= shortest_run else 1
    nest, inner = _Nest([], index.start, 0, run), len(index)
    for depth, (length, stride) in enumerate(axes):
        inner //= length
        j = Symbol(Type.INT, f"j{depth}" if len(axes) > 1 else "j")
        nest = _Nest(
            [*nest.loops, tree.Loop(j, length)], j * stride + nest.position, nest.count + j * inner, run
        )
    return nest


def gather(body: Body, node: Node) -> None:
    source, target = node.args[0], body.result(node)
    nest = _nest(body, node, node.indexes[0], shortest_run=2)
    if nest.run == 1:
        body.add(nest.around(target.put(nest.count, body.element(source, nest.position))))
    else:
        value = body.vector(source, nest.position + ELEMENT, phase=None)
        body.add(nest.around(body.loop(nest.run, [tree.store(target.address(nest.count + ELEMENT), value)])))


def scatter(body: Body, node: Node) -> None:
    if node.size == 1:
        _sum(body, node)
        return
    counts, target = hits(node), body.result(node)
    disjoint = counts.max() == 1
    if disjoint and len(node.args) >= _FEWEST_TABULATED and _is_list_of_numbers(node):
        _tabulate(body, node, target)
    elif disjoint and all(index.contiguous for index in node.indexes):
        _concatenate(body, node, target)
    else:
        if not disjoint or counts.min() == 0:
            _copy(body, build.constant(0, node.size), target)
        for index, part in node.parts:
            (assign if disjoint else _add)(body, index, part, target)


def hits(node: Node) -> NDArray[np.intp]:
    """How many parts of a scatter fall on each element."""
    return np.bincount(np.concatenate([index.positions for index in node.indexes]), minlength=node.size)


def assign(body: Body, index: Index, part: Node, target: Place) -> None:
    """Writes `part` at these positions of `target`, and nowhere else."""
    copyable = not body.target.wide and part.op is not Op.CONSTANT
    nest = _nest(body, part, index, shortest_run=2 if copyable else len(index) + 1)
    if nest.run == 1:
        body.add(nest.around(target.put(nest.position, body.element(part, nest.count))))
    else:
        source = body.place(part).address(nest.count)
        body.add(nest.around(tree.call("copy_exactly", target.address(nest.position), source, nest.run)))


def _sum(body: Body, node: Node) -> None:
    total = body.variable(node, body.literal(0), mutable=True)
    long = [part for part in node.args if part.size > 1]
    for part in long:
        body.add(
            body.loop(part.size, [tree.Assignment(total, body.masked(body.vector(part), part.size), "+=")])
        )
    if long and not body.target.wide:
        body.add(tree.Assignment(total, tree.call("v_sum", total, returns=Type.VEC)))
    body.add(*(tree.Assignment(total, body.element(part), "+=") for part in node.args if part.size == 1))


def _concatenate(body: Body, node: Node, target: Place) -> None:
    """In rising order, so that each part overwrites what the one before it spilled."""
    filled, copy = 0, _append if target.recent else _copy
    for index, part in node.parts:
        if index.start > filled:
            copy(body, build.constant(0, index.start - filled), target.shifted(filled))
        copy(body, part, target.shifted(index.start))
        filled = index.start + part.size
    if filled < node.size:
        copy(body, build.constant(0, node.size - filled), target.shifted(filled))


def _is_list_of_numbers(node: Node) -> bool:
    return all(part.op is Op.CONSTANT for part in node.args) and node.size <= 64 * len(node.args)


def _tabulate(body: Body, node: Node, target: Place) -> None:
    values, name = np.zeros(node.size, body.target.dtype), body.locals.fresh(body.names.stem(node), "numbers")
    with np.errstate(over="ignore"):
        for index, part in node.parts:
            values[index.positions] = part.value
    body.add(
        tree.ConstantArray(name, [[*map(digits, values)]], node.size),
        tree.call("copy_exactly", target.address(), tree.pointer(name), node.size),
    )


def _copy(body: Body, node: Node, target: Place) -> None:
    if node.size == 1:
        body.add(target.put(0, body.element(node)))
    else:
        body.add(body.loop(node.size, [tree.store(target.address(ELEMENT), body.vector(node))]))


def _append(body: Body, node: Node, target: Place) -> None:
    """Like `_copy`, but stores only whole vectors of the target's array."""
    at = target.offset
    if at % MOST_LANES:
        body.add(tree.call("v_append", target.address(), at, body.vector(node, 0)))
    rest = [tree.store(target.address(ELEMENT), body.vector(node, phase=-at))]
    body.add(tree.Loop(ELEMENT, node.size, rest, whole_vectors(at) - at, tree.LANES, "UNROLL"))


def _add(body: Body, index: Index, part: Node, target: Place) -> None:
    nest = _nest(body, part, index, shortest_run=4)
    if nest.run == 1:
        body.add(nest.around(target.put(nest.position, body.element(part, nest.count), add=True)))
        return
    at = target.address(nest.position + ELEMENT)
    value = body.masked(body.vector(part, nest.count + ELEMENT, phase=None), nest.run)
    body.add(nest.around(body.loop(nest.run, [tree.store(at, tree.arithmetic("+", tree.load(at), value))])))
