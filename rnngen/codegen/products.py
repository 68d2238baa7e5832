"""Chooses the kernel of every matrix product, from its shape and the target, and calls it.

matvec       a packed matrix of weights times a step's vector
rows_times   a matrix as it stands times a vector; `dot` is its one row
multiply     two matrices, tile by tile: also a product over many steps or many lanes at once
Anything too small for these, and a batch's other products, are written out element by element.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import reduce

import numpy as np

from rnngen.codegen import tree
from rnngen.codegen.body import Body
from rnngen.codegen.places import Place, reals
from rnngen.codegen.target import CodeTarget, Lanes, Past, Weights
from rnngen.codegen.tree import ELEMENT, LANES, STEP, STEPS, Expression, Integer, Statement, Symbol, Type
from rnngen.ir import build
from rnngen.ir.node import Node, Op

# Says which way to go through a large matrix at this step.
TURN = Symbol(Type.INT, "turn")

_SMALLEST_HOISTED_BYTES = 6 * 1024
# A smaller product is not worth a function of its own. An exported step has no long loop to compete with.
_SMALLEST_OUTLINED_BYTES = {Past.TAPE: 3 * 1024, Past.RING: 24 * 1024, Past.SHIFT: 24 * 1024}
# Live weights have just been stored, and a load that spans two stores stalls: so a few are read one by one.
_LONGEST_LIVE_ROW, _LARGEST_LIVE_MATRIX, _MOST_LIVE_COLUMNS = 8, 32, 4
_LARGEST_WRITTEN_OUT = 144
_FEWEST_TURNED = 24


def runs_packed(node: Node, target: CodeTarget) -> bool:
    """Whether a step's product goes to `matvec`. A few long rows are faster as dot products."""
    if (
        node.op is not Op.PRODUCT
        or node.args[0].varying
        or not node.varying
        or target.weights is Weights.LIVE
    ):
        return False
    m, k, n = node.dims
    return n == 1 and (target.wide or not (m == 1 or (m <= 4 and k >= 16 * m)))


def runs_hoisted(node: Node, target: CodeTarget) -> bool:
    """Whether a product is worth running over a block of steps, if its vector is known beforehand.

    A smaller matrix stays in the first-level cache, where a product per step is as fast.
    """
    large = node.size >= 8 and node.args and node.args[0].size * target.itemsize >= _SMALLEST_HOISTED_BYTES
    return bool(large) and not target.wide and runs_packed(node, target)


def operands(node: Node, target: CodeTarget, linear: Container[Node]) -> Sequence[Node]:
    """The arrays that a product reads, if the nodes of `linear` are tangents."""
    m, k, n = node.dims
    in_place = target.lanes is Lanes.WEIGHTS and n == 1 and node.args[0] not in linear
    return (strided(node.args[0], m, k)[0], node.args[1]) if in_place else node.args


def strided(matrix: Node, rows: int, columns: int) -> tuple[Node, int, int, int]:
    """The array that `matrix` is a view of, its start there, and its strides down and across."""
    if matrix.op is Op.GATHER:
        positions = matrix.indexes[0].positions.reshape(rows, columns)
        changes = np.diff(positions, axis=0), np.diff(positions, axis=1)
        down, across = (int(change.flat[0]) if change.size else 0 for change in changes)
        if (changes[0] == down).all() and (changes[1] == across).all():
            return matrix.args[0], int(positions[0, 0]), down, across
    return matrix, 0, columns, 1


def emit(body: Body, node: Node) -> None:
    target, (left, right, *_), (m, k, n) = body.target, node.args, node.dims
    live = target.weights is Weights.LIVE
    if runs_packed(node, target):
        _matvec(body, node)
    elif target.lanes is Lanes.WEIGHTS and n == 1 and not (left in body.places and body.places[left].wide):
        _values_times_tangents(body, node)
    elif target.wide:
        _loop_nest(body, node)
    elif n > 1:
        a, b = body.place(left).address(), body.place(right).address()
        body.add(tree.call("multiply", body.result(node).address(), n, a, k, 1, b, n, m, k, n, 0))
    elif m == 1 and live and k <= _LONGEST_LIVE_ROW:
        body.variable(
            node, _sum_of_products([(body.element(left, j), body.element(right, j)) for j in range(k)], 2)
        )
    elif m == 1:
        a, x = body.place(left).address(), body.place(right).address()
        body.variable(node, tree.call("dot", a, x, k, returns=Type.VEC))
    else:
        a, x = body.place(left).address(), body.place(right).address()
        by_columns = live and (k <= _MOST_LIVE_COLUMNS or m * k <= _LARGEST_LIVE_MATRIX)
        body.add(tree.call("rows_times", body.result(node).address(), a, x, m, k, int(by_columns)))


def over_rows(body: Body, node: Node, c: Place, rows: Integer, add: bool) -> None:
    """A step's product for `rows` steps at once: into as many rows, or summed if it is an outer product."""
    (left, right), (m, k, n) = node.args, node.dims
    strides: tuple[Integer, ...]
    dims: tuple[Integer, ...]
    if node.is_outer:
        a, b, kernel = body.place(left), body.place(right), "multiply"
        if body.target.wide:
            kernel = "multiply_turned" if min(m, n) >= _FEWEST_TURNED else "multiply_in_lanes"
        strides, dims = (n, reals(1, a.wide), a.stride, b.stride), (m, rows, n)
    else:
        a, b, kernel = body.place(right), body.place(build.transpose(left, m, k)), "multiply"
        strides, dims = (c.stride, a.stride, 1, m), (rows, k, m)

    def multiply(c: Expression, a: Expression, b: Expression) -> tree.FunctionCall:
        return tree.call(kernel, c, strides[0], a, *strides[1:3], b, strides[3], *dims, int(add))

    arrays = {"c": c.address(), "a": a.address(), "b": b.address()}
    body.add(multiply(**arrays) if rows == 1 else _outlined(body, node, multiply, arrays))


def _matvec(body: Body, node: Node) -> None:
    assert body.weights
    target, (m, k, _) = body.target, node.dims
    matrix, height = body.weights.packed(node.args[0], m, k)
    x, *addend = (body.place(arg).address() for arg in node.args[1:])
    adds = "ADD_NOTHING" if not addend else "ADD_SIGNAL" if node.args[2].varying else "ADD_SHARED"
    arrays = {"y": body.result(node).address(), "matrix": matrix.address(), "x": x}
    arrays |= {"addend": addend[0]} if addend else {}
    large = m * k * (64 if target.wide else target.itemsize) >= _SMALLEST_OUTLINED_BYTES[target.past]

    def matvec(
        y: Expression, matrix: Expression, x: Expression, addend: Expression = tree.NULL
    ) -> tree.FunctionCall:
        return tree.call(
            "matvec", y, matrix, x, addend, Symbol(Type.INT, adds), m, k, height, TURN if large else 0
        )

    turn = tree.conditional(STEP, "&", 1, 1, 0) if target.past is Past.TAPE else TURN
    body.add(_outlined(body, node, matvec, arrays, turn) if large else matvec(**arrays))


def _outlined(
    body: Body,
    node: Node,
    kernel: Callable[..., tree.FunctionCall],
    arrays: dict[str, Expression],
    turn: Integer = 0,
) -> Statement:
    """A call of a function of its own: in a larger one, other values would take the registers of the sums."""
    parameters = [tree.pointer(name, writable=not position) for position, name in enumerate(arrays)]
    content, outlined = kernel(*parameters), body.names.outlined
    if content not in outlined:
        name = body.names.fresh(f"{content.name} {'x'.join(str(n) for n in node.dims if n > 1)}", "outlined")
        outlined[content] = tree.CFunction(name, [*parameters, STEPS, TURN], [content])
    return outlined[content].call(**arrays, turn=turn)


def _values_times_tangents(body: Body, node: Node) -> None:
    (left, right), (m, k, _) = node.args, node.dims
    source, start, down, across = strided(left, m, k)
    matrix, x = body.place(source).shifted(start), body.place(right)
    if m * k > _LARGEST_WRITTEN_OUT or not body.target.is_short(max(m, k)):
        a, b, c = matrix.address(), x.address(), body.result(node).address()
        body.add(tree.call("multiply", c, LANES, a, down, across, b, LANES, m, k, LANES, 0))
        return
    terms = [(matrix.get(ELEMENT * (down if m > 1 else 0) + j * across), x.get(j)) for j in range(k)]
    # A few long rows alone would leave the multipliers idle.
    row = _sum_of_products(terms, 2 if m < 4 and k > 3 else 1)
    if m == 1:
        body.variable(node, row)
    else:
        body.add(body.loop(m, [body.result(node).put(ELEMENT, row)]))


def _sum_of_products(terms: Sequence[tuple[Expression, Expression]], chains: int) -> Expression:
    sums = [tree.arithmetic("*", *term) for term in terms[:chains]]
    for j, term in enumerate(terms[chains:]):
        sums[j % chains] = tree.call("v_fma", *term, sums[j % chains], returns=Type.VEC)
    return reduce(lambda a, b: tree.arithmetic("+", a, b), sums)


def _loop_nest(body: Body, node: Node) -> None:
    (a, b), (m, k, n) = map(body.place, node.args), node.dims
    c, total = body.result(node), Symbol(Type.VEC, "sum")
    row, column, j = (Symbol(Type.INT, name) for name in ("row", "column", "j"))
    across = column if n > 1 else 0
    term = tree.call("v_fma", a.get(row * k + j), b.get(j * n + across), total, returns=Type.VEC)
    element: list[Statement] = [
        tree.Declaration(total, body.literal(0), mutable=True),
        tree.Loop(j, k, [tree.Assignment(total, term)]),
        c.put(row * n + across, total),
    ]
    body.add(tree.Loop(row, m, [tree.Loop(column, n, element)] if n > 1 else element))
