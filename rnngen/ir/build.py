"""Constructors of nodes. Each returns the simplest node that has the value asked for."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np

from rnngen.ir.index import Index, grid
from rnngen.ir.node import Node, Op, make

SELECTS = ("if_lt", "if_le", "if_eq")
_FOLDED: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
}
_LARGEST_MULTIPLIED_POWER = 64


def constant(value: float, size: int = 1) -> Node:
    return make(Op.CONSTANT, size, value=float(value))


def source(name: str, label: str, offset: int, size: int) -> Node:
    return make(Op.SOURCE, size, name=name, label=label, dims=(offset,))


def window(sweep: str, memory: str, width: int, first: int, last: int) -> Node:
    return make(Op.WINDOW, width * (last - first + 1), name=sweep, label=memory, dims=(first, last))


def spread(node: Node, size: int) -> Node:
    """`node` at `size`, which it has already unless it is a single element."""
    return node if node.size == size else gather(node, Index(np.zeros(size)))


def apply(function: str, *args: Node) -> Node:
    """One of the element-wise functions of spec/primitives.py."""
    size = max(arg.size for arg in args)
    narrow = tuple(_unspread(arg) for arg in args)
    simpler = _simplify(function, narrow)
    return spread(simpler or make(Op.MAP, max(arg.size for arg in narrow), narrow, name=function), size)


def _unspread(node: Node) -> Node:
    if node.op is Op.CONSTANT:
        return constant(node.value)
    return node.args[0] if node.is_spread else node


def _simplify(function: str, args: tuple[Node, ...]) -> Node | None:
    if function in _FOLDED and all(arg.op is Op.CONSTANT for arg in args):
        return constant(_FOLDED[function](*(arg.value for arg in args)))
    a, b = args[0], args[-1]
    match function:
        case "neg" if a.calls("neg"):
            return a.args[0]
        case "add" | "sub" if b.equals(0):
            return a
        case "add" if a.equals(0):
            return b
        case "sub" if a.equals(0):
            return apply("neg", b)
        case "add" | "sub" if b.calls("neg"):
            return apply("sub" if function == "add" else "add", a, b.args[0])
        case "add" if a.calls("neg"):
            return apply("sub", b, a.args[0])
        case "add" if a.op is b.op is Op.SCATTER and a.size == b.size > 1:
            return scatter(a.size, a.parts + b.parts)
        case "mul" | "guard" if a.equals(0) or b.equals(0):
            return constant(0)
        case "mul" | "guard" if a.equals(1):
            return b
        case "mul" | "guard" | "div" if b.equals(1):
            return a
        case "mul" if a.equals(-1) or b.equals(-1):
            return apply("neg", b if a.equals(-1) else a)
        case "pow" if b.op is Op.CONSTANT:
            return _fixed_power(a, b.value)
        case _ if function in SELECTS and args[2] is args[3]:
            return b
    return None


def _fixed_power(base: Node, exponent: float) -> Node | None:
    if abs(exponent) > _LARGEST_MULTIPLIED_POWER or not (2 * exponent).is_integer():
        return None
    if exponent < 0:
        return apply("div", constant(1), apply("pow", base, constant(-exponent)))
    if exponent in (0, 0.5, 1):
        return {0: constant(1), 0.5: apply("sqrt", base), 1: base}[exponent]
    if not exponent.is_integer():
        # x * sqrt(x) would have the slope 0 * inf at zero.
        return None
    half = apply("pow", base, constant(exponent // 2))
    square = apply("mul", half, half)
    return apply("mul", square, base) if exponent % 2 else square


def add_all(terms: Iterable[Node], size: int) -> Node:
    return reduce(lambda a, b: apply("add", a, b), terms, constant(0, size))


def product(left: Node, right: Node, m: int, k: int, n: int) -> Node:
    if left.equals(0) or right.equals(0):
        return constant(0, m * n)
    if m == 1 and k > 1 and (n > 1 or (left.varying and not right.varying)):
        # Matrix first: x @ W is W.T @ x.
        return make(Op.PRODUCT, n, (transpose(right, k, n), left), dims=(n, k, 1))
    return make(Op.PRODUCT, m * n, (left, right), dims=(m, k, n))


def transpose(matrix: Node, rows: int, columns: int) -> Node:
    return gather(matrix, Index.transposing(rows, columns))


def columns_of(matrix: Node, rows: int, columns: Index) -> Node:
    return gather(matrix, Index(grid(rows, matrix.size // rows)[:, columns.positions]))


def gather(node: Node, index: Index) -> Node:
    if len(index) == node.size and index.contiguous:
        return node
    if node.op is Op.CONSTANT:
        return constant(node.value, len(index))
    if node.op is Op.GATHER and node.size > 1:
        return gather(node.args[0], node.indexes[0].at(index))
    if node.op is Op.SCATTER and (direct := _gather_from_one_part(node, index)):
        return direct
    return make(Op.GATHER, len(index), (node,), indexes=(index,))


def _gather_from_one_part(node: Node, index: Index) -> Node | None:
    touched = []
    for place, part in node.parts:
        inverse = np.full(node.size, -1, dtype=np.int32)
        inverse[place.positions] = grid(part.size)
        inside = inverse[index.positions]
        if (inside >= 0).any():
            touched.append((place, part, inside))
    if not touched:
        return constant(0, len(index))
    place, part, inside = touched[0]
    if len(touched) == 1 and place.injective and (inside >= 0).all():
        return gather(part, Index(inside))
    return None


def scatter(size: int, parts: Iterable[tuple[Index, Node]]) -> Node:
    merged: dict[Index, Node] = {}
    for index, node in parts:
        inner = (
            [(index.at(at), part) for at, part in node.parts] if node.is_concatenation else [(index, node)]
        )
        for place, part in inner:
            if not part.equals(0):
                merged[place] = apply("add", merged[place], part) if place in merged else part
    if not merged:
        return constant(0, size)
    places = tuple(sorted(merged, key=lambda place: place.start))
    if len(places) == 1 and len(places[0]) == size and places[0].contiguous:
        return merged[places[0]]
    return make(Op.SCATTER, size, tuple(merged[place] for place in places), indexes=places)


def concat(nodes: Sequence[Node]) -> Node:
    ends = np.cumsum([node.size for node in nodes])
    spans = [Index.span(end - node.size, node.size) for end, node in zip(ends, nodes, strict=True)]
    return scatter(int(ends[-1]), zip(spans, nodes, strict=True))


def sum_of(node: Node) -> Node:
    return scatter(1, [(Index(np.zeros(node.size)), node)])


def total(*terms: Node) -> Node:
    kept = tuple(term for term in terms if not term.equals(0))
    return make(Op.TOTAL, kept[0].size, kept) if kept else terms[0]


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments."""
    match node.op:
        case Op.MAP:
            return apply(node.name, *args)
        case Op.PRODUCT if len(args) > 2:
            return make(Op.PRODUCT, node.size, tuple(args), dims=node.dims)
        case Op.PRODUCT:
            return product(args[0], args[1], *node.dims)
        case Op.GATHER:
            return gather(args[0], node.indexes[0])
        case Op.SCATTER:
            return scatter(node.size, zip(node.indexes, args, strict=True))
        case Op.TOTAL:
            return total(*args)
    return node
