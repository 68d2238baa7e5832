"""Writes nodes as formulas over matrices, given names for some of them.

Values are flat in the program, so transposes, blocks, stacks, taps and sums are recovered from positions.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rnngen.derive.listing.formula import (
    Formula,
    Shape,
    added,
    block_of,
    filled,
    fitted,
    form,
    multiplied,
    number,
    picked,
    positions,
    transposed,
)
from rnngen.ir import build
from rnngen.ir.index import Index, grid
from rnngen.ir.node import Node, Op


@dataclass(frozen=True)
class DelayedSignal:
    """A forward memory: its symbol at lag 0, and the node that has that value."""

    symbol: Formula
    present: Node


@dataclass(frozen=True)
class Echo:
    """A value that a backward sweep adds to the steps from `last` to `first` before its own."""

    value: Node
    first: int
    last: int


@dataclass(frozen=True)
class _Piece:
    """A formula that fills rows or columns from `start` to `end`."""

    start: int
    end: int
    formula: Formula


class Printer:
    """`lines` goes by a window's sweep and memory; `echoes` says what each backward window holds."""

    def __init__(
        self, lines: Mapping[tuple[str, str], DelayedSignal], echoes: Mapping[Node, Sequence[Echo]]
    ) -> None:
        self.symbols: dict[Node, Formula] = {}
        self.shapes: dict[Node, Shape] = {}
        self._lines, self._echoes = lines, echoes

    def infer_shape(self, node: Node) -> None:
        """Notes the shape in which a node reads best. Its arguments must have theirs."""
        shape = (node.size, 1)
        if node.op is Op.PRODUCT:
            shape = (node.dims[0], node.dims[2])
        elif node.op in (Op.MAP, Op.TOTAL):
            # A matrix if any argument is one, and a row only if all are.
            shapes = [self.shapes[arg] for arg in node.args if arg.size == node.size]
            shape = max(shapes, key=lambda shape: (min(shape), shape[0]))
        elif node.op is Op.GATHER:
            axes, width = node.indexes[0].axes or (), self.shapes[node.args[0]][1]
            if len(axes) == 2 and (width > 1 or not node.indexes[0].injective):
                shape = (axes[0][0], axes[1][0])
            elif node.is_slice and node.size % width == node.indexes[0].start % width == 0:
                shape = (node.size // width, width)
        self.shapes.setdefault(node, shape)

    def mention(self, node: Node, shape: Shape) -> Formula:
        """The node's symbol if it has one, else its definition."""
        if node in self.symbols:
            return fitted(self.symbols[node], self.shapes[node], shape)
        return self.define(node, shape)

    def define(self, node: Node, shape: Shape) -> Formula:
        column = (node.size, 1)
        match node.op:
            case Op.CONSTANT:
                return filled(node.value, shape)
            case Op.WINDOW:
                return fitted(self._window(node), column, shape)
            case Op.MAP:
                own = self.shapes[node] if 1 in shape else shape
                return fitted(self._map(node, own), own, shape)
            case Op.PRODUCT:
                m, k, n = node.dims
                factors = self.mention(node.args[0], (m, k)), self.mention(node.args[1], (k, n))
                return fitted(form("product", *factors), (m, n), shape)
            case Op.GATHER:
                return self._gather(node.args[0], node.indexes[0], shape)
            case Op.SCATTER:
                return self._scatter(node, shape)
            case Op.TOTAL:
                return form("total", added([self.mention(arg, shape) for arg in node.args]))
        raise AssertionError(f"{node} has no symbol")

    def _column(self, node: Node) -> Formula:
        return self.mention(node, (node.size, 1))

    def _window(self, node: Node) -> Formula:
        if node in self._echoes:
            terms = [
                self._column(echo.value).later(echo.first)
                if echo.first == echo.last
                else form("echo", self._column(echo.value), echo.first, echo.last)
                for echo in self._echoes[node]
            ]
            return added(terms) if terms else filled(0, (node.size, 1))
        symbol, (first, last) = self._lines[node.name, node.label].symbol, node.dims
        if first == last:
            return symbol.later(-first)
        return form("stack" if last == first + 1 else "history", symbol.later(-last), symbol.later(-first))

    def _map(self, node: Node, shape: Shape) -> Formula:
        args = [self.mention(arg, shape if arg.size > 1 else (1, 1)) for arg in node.args]
        if node.calls("mul", "guard"):
            return form("pow", args[0], 2) if node.args[0] is node.args[1] else multiplied(*args)
        if node.calls("add"):
            return multiplied(number(2), args[0]) if node.args[0] is node.args[1] else added(args)
        if node.calls("if_lt") and node.args[1].equals(math.inf) and node.args[3].equals(0):
            # Only the derivation writes an infinity, and only in where(abs(x) < inf, x, 0).
            return form("finite", args[2])
        if node.calls("half_square"):
            return form("mul", number(0.5), form("pow", args[0], 2))
        return form(node.name, *args)

    def _gather(self, source: Node, index: Index, shape: Shape) -> Formula:
        if source.size == 1:
            return form("mul", self._column(source), filled(1, shape))
        layouts = [self.shapes[source]]
        if 1 not in shape:
            strides = [abs(stride) for _, stride in index.axes or ()]
            layouts += [(source.size // n, n) for n in strides if n > 1 and source.size % n == 0]
        wanted = index.positions.reshape(shape)
        for layout in layouts:
            if block := block_of(wanted, layout):
                return picked(self.mention(source, layout), layout, *block)
            if block := block_of(wanted.T, layout):
                return transposed(picked(self.mention(source, layout), layout, *block))
        return fitted(form("elements", self._column(source), positions(index)), (len(index), 1), shape)

    def _scatter(self, node: Node, shape: Shape) -> Formula:
        if 1 not in shape:
            for axis in (0, 1):
                if pieces := self._bands(node, shape, axis):
                    return added(list(_tiled(pieces, shape, axis)))
        column = (node.size, 1)
        pieces, parts = self._taps(node)
        terms, columns = [], []
        for index, part in parts:
            if index.contiguous:
                pieces.append(_Piece(index.start, index.start + part.size, self._column(part)))
            elif part.size == node.size and index.injective:
                terms.append(self._gather(part, Index(np.argsort(index.positions)), shape))
            else:
                columns.append(self._summed(node.size, index, part))
        columns += _tiled(pieces, column, 0)
        return added([fitted(added(columns), column, shape), *terms] if columns else terms)

    def _bands(self, node: Node, shape: Shape, axis: int) -> list[_Piece]:
        """Nothing, unless every part is a run of whole rows (axis 0) or of whole columns (axis 1)."""
        bands = []
        for index, part in node.parts:
            thickness, rest = divmod(part.size, shape[1 - axis])
            own = _resized(shape, axis, thickness)
            block = None if rest else block_of(index.positions.reshape(own), shape)
            if not block or not all(lines.contiguous for lines in block):
                return []
            bands.append((block[axis].start, part, own))
        return [_Piece(start, start + own[axis], self.mention(part, own)) for start, part, own in bands]

    def _taps(self, node: Node) -> tuple[list[_Piece], list[tuple[Index, Node]]]:
        """The parts that are taps, and the others."""
        pieces, others = [], dict(node.parts)
        for index, part in node.parts:
            line = self._lines.get((part.name, part.label)) if part.op is Op.WINDOW else None
            if not line or index not in others or index.contiguous:
                continue
            (first, last), width = part.dims, line.present.size
            for newest in (0, 1) if first == 1 else (first,):
                start = int(index.positions.min()) - (first - newest)
                places = start + grid(width, last - newest + 1).T[::-1]
                present = Index(places[-1])
                if index == Index(places[: last - first + 1]) and (
                    newest or others.get(present) is line.present
                ):
                    pieces.append(_Piece(start, start + places.size, form("taps", line.symbol, newest, last)))
                    del others[index]
                    if not newest:
                        del others[present]
                    break
        return pieces, list(others.items())

    def _summed(self, size: int, index: Index, part: Node) -> Formula:
        if size == 1:
            return form("sum", self.mention(part, self.shapes[part]))
        count, rest = divmod(part.size, size)
        if not rest and index == Index(np.tile(grid(size), count)):
            return form("sum", self.mention(part, (count, size)), 0)
        if not rest and index == Index(np.repeat(grid(size), count)):
            return form("sum", self.mention(part, (size, count)), 1)
        return form("scatter", self._column(part), positions(index), size)


def _resized(shape: Shape, axis: int, length: int) -> Shape:
    return (shape[0], length) if axis else (length, shape[1])


def _tiled(pieces: list[_Piece], shape: Shape, axis: int) -> Iterator[Formula]:
    """Terms of `shape`, each of pieces that do not overlap, with zeros in the gaps."""
    waiting = sorted(pieces, key=lambda piece: piece.start)
    while waiting:
        cells, overlapping, end = [], [], 0
        for piece in waiting:
            if piece.start < end:
                overlapping.append(piece)
                continue
            if piece.start > end:
                cells.append(filled(0, _resized(shape, axis, piece.start - end)))
            cells.append(piece.formula)
            end = piece.end
        if end < shape[axis]:
            cells.append(filled(0, _resized(shape, axis, shape[axis] - end)))
        yield cells[0] if len(cells) == 1 else form("beside" if axis else "stack", *cells)
        waiting = overlapping


def elements_of(node: Node, span: Index, named: Mapping[Node, object], depth: int = 8) -> Node:
    """A slice of `node`, taken inside sums and products, where it becomes some of a matrix's rows."""
    if node not in named and depth and len(span) < node.size:
        if node.op is Op.PRODUCT and node.dims[2] == 1:
            m, k, _ = node.dims
            rows = build.gather(node.args[0], Index(grid(m, k)[span.positions]))
            return build.product(rows, node.args[1], len(span), k, 1)
        if node.calls("add", "sub"):
            args = [a if a.size == 1 else elements_of(a, span, named, depth - 1) for a in node.args]
            return build.spread(build.apply(node.name, *args), len(span))
    return build.gather(node, span)
