"""C for the nodes that move elements: gathers, concatenations and sums."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rnngen.codegen.places import MOST_LANES, Place, offset_by
from rnngen.ir import build
from rnngen.ir.index import Index
from rnngen.ir.node import Node, Op

if TYPE_CHECKING:
    from rnngen.codegen.body import Body


@dataclass(frozen=True)
class _Walk:
    """Loops over an index. In them, `run` positions from `position` on follow one another."""

    loops: list[str]
    position: str
    count: str  # how many positions came before
    run: int

    def around(self, statement: str) -> list[str]:
        return ["    " * depth + line for depth, line in enumerate([*self.loops, statement])]


def _walk(body: Body, index: Index, shortest_run: int) -> _Walk:
    if index.axes is None:
        table = body.names.fresh("order")
        body.lines.append(f"static const int32_t {table}[] = {{{', '.join(map(str, index.positions))}}};")
        return _Walk([f"for (int j = 0; j < {len(index)}; j++)"], f"{table}[j]", "j", 1)
    axes = list(index.axes)
    run = axes.pop()[0] if axes and axes[-1][1] == 1 and axes[-1][0] >= shortest_run else 1
    # The start comes first: C adds from the left, and no pointer on the way may fall before its array.
    loops, position, count = [], [str(index.start)] * (index.start != 0), []
    inner = len(index)
    for depth, (length, stride) in enumerate(axes):
        inner //= length
        loops.append(f"for (int j{depth} = 0; j{depth} < {length}; j{depth}++)")
        position += [f"j{depth} * {stride}"] * (stride != 0)
        count.append(f"j{depth} * {inner}")
    return _Walk(loops, " + ".join(position) or "0", " + ".join(count) or "0", run)


def gather(body: Body, node: Node) -> None:
    source, target = node.args[0], body.result(node)
    walk = _walk(body, node.indexes[0], shortest_run=2)
    if walk.run == 1:
        statement = target.put(walk.count, body.element(source, walk.position))
    else:
        value = body.vector(source, offset_by("i", walk.position), phase=None)
        statement = (
            f"{body.layout.loop(walk.run)} v_store({target.address(offset_by('i', walk.count))}, {value});"
        )
    body.lines += walk.around(statement)


def scatter(body: Body, node: Node) -> None:
    if node.size == 1:
        _sum(body, node)
        return
    hits = _hits(node)
    disjoint = hits.max() == 1
    target = body.result(node)
    if disjoint and all(index.contiguous for index in node.indexes):
        _concatenate(body, node, target)
        return
    if not disjoint or hits.min() == 0:
        _copy(body, build.constant(0, node.size), target)
    for index, part in node.parts:
        body.lines += _assign(body, index, part, target) if disjoint else _add(body, index, part, target)


def deliver(body: Body, node: Node, target: Place) -> None:
    """Computes `node` into a caller's array, which has no room for a vector to spill into."""
    tiles = node.op is Op.SCATTER and (_hits(node) == 1).all()
    parts = node.parts if tiles else [(Index.span(0, node.size), node)]
    body.emit(needed=[part for _, part in parts])
    for index, part in parts:
        body.lines += _assign(body, index, part, target)


def _hits(node: Node) -> NDArray[np.intp]:
    """How many parts of a scatter fall on each element."""
    return np.bincount(np.concatenate([index.positions for index in node.indexes]), minlength=node.size)


def _sum(body: Body, node: Node) -> None:
    total = body.variable(node, body.layout.literal(0))
    long = [part for part in node.args if part.size > 1]
    for part in long:
        body.lines.append(
            f"{body.layout.loop(part.size)} {total} += {body.layout.only(body.vector(part), part.size)};"
        )
    if long and not body.layout.batch:
        body.lines.append(f"{total} = v_sum({total});")
    for part in node.args:
        if part.size == 1:
            body.lines.append(f"{total} += {body.element(part)};")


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


def _copy(body: Body, node: Node, target: Place) -> None:
    if node.size == 1:
        statement = target.put(0, body.element(node))
    else:
        statement = f"{body.layout.loop(node.size)} v_store({target.address('i')}, {body.vector(node)});"
    body.lines.append(statement)


def _append(body: Body, node: Node, target: Place) -> None:
    """Like `_copy`, but stores only whole vectors of the target's array."""
    at = target.offset
    if at % MOST_LANES:
        body.lines.append(f"v_append({target.address()}, {at}, {body.vector(node, '0')});")
    loop = f"UNROLL for (int i = PAD({at}) - {at}; i < {node.size}; i += LANES)"
    body.lines.append(f"{loop} v_store({target.address('i')}, {body.vector(node, phase=-at)});")


def _assign(body: Body, index: Index, part: Node, target: Place) -> list[str]:
    copyable = not body.layout.batch and part.op is not Op.CONSTANT
    walk = _walk(body, index, shortest_run=2 if copyable else len(index) + 1)
    if walk.run == 1:
        return walk.around(target.put(walk.position, body.element(part, walk.count)))
    source = body.place(part).address(walk.count)
    return walk.around(f"copy_exactly({target.address(walk.position)}, {source}, {walk.run});")


def _add(body: Body, index: Index, part: Node, target: Place) -> list[str]:
    walk = _walk(body, index, shortest_run=4)
    if walk.run == 1:
        value = f"{target.get(walk.position)} + {body.element(part, walk.count)}"
        return walk.around(target.put(walk.position, value))
    at = target.address(offset_by("i", walk.position))
    value = body.layout.only(body.vector(part, offset_by("i", walk.count), phase=None), walk.run)
    return walk.around(f"{body.layout.loop(walk.run)} v_store({at}, v_load({at}) + {value});")
