"""Turns tangents along a direction into tangents along every free weight at once, one in each lane.

The direction is then an identity matrix, which is never formed. In a term such as V x, each weight reaches
one row, its owner, with one value. The term becomes `value where owner == row`, from two arrays that are as
long as the weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rnngen.ir import build
from rnngen.ir.index import Index
from rnngen.ir.node import DIRECTION, Node, Op, walk

# Sources: a direct term's two arrays, labelled by its number, and the row numbers 0, 1, 2, ...
OWNER, VALUE, ROW = "owner", "value", "row_numbers"

Positions = NDArray[np.int32]


@dataclass(frozen=True)
class Entries:
    """Elements of a matrix with a column for each weight. No column occurs twice."""

    rows: Positions
    columns: Positions
    values: Node


@dataclass(frozen=True)
class DirectTerm:
    owners: Positions  # each column's row, or -1
    values: Node


@dataclass(frozen=True)
class _Sum:
    dense: Node
    sparse: tuple[Entries, ...] = ()


class Columns:
    """There is a column for each of the direction's `count` elements.

    `terms` collects the direct terms, and `wholes` what each node became.
    """

    def __init__(self, count: int) -> None:
        self.terms: list[DirectTerm] = []
        self._count = count
        self._sums: dict[Node, _Sum] = {}
        self.wholes: dict[Node, Node] = {}

    def __call__(self, root: Node) -> Node:
        for node in walk([root], stop=self._sums.__contains__):
            if node not in self._sums:
                self._sums[node] = self._sparse(node) or _Sum(self._dense(node))
        return self._whole(root)

    def _sparse(self, node: Node) -> _Sum | None:
        zero = build.constant(0, node.size)
        if node.op is Op.SOURCE and node.name == DIRECTION:
            rows = np.arange(node.size, dtype=np.int32)
            return _Sum(zero, (Entries(rows, rows + node.dims[0], build.constant(1, node.size)),))
        sums = [self._sums[arg] for arg in node.args]
        if not any(term.sparse for term in sums):
            return None
        if node.calls("add") and node.args[0].size == node.args[1].size:
            return _Sum(build.apply("add", sums[0].dense, sums[1].dense), sums[0].sparse + sums[1].sparse)
        if node.op is Op.SCATTER:
            moved = [
                replace(entries, rows=index.positions[entries.rows])
                for index, term in zip(node.indexes, sums, strict=True)
                for entries in term.sparse
            ]
            return _Sum(build.rebuild(node, [term.dense for term in sums]), tuple(moved))
        if node.op is Op.GATHER and node.indexes[0].injective:
            picked = [_picked(entries, node.indexes[0], node.args[0].size) for entries in sums[0].sparse]
            return _Sum(build.rebuild(node, [sums[0].dense]), tuple(filter(None, picked)))
        return self._scaled_weights(node, sums)

    @staticmethod
    def _scaled_weights(node: Node, sums: Sequence[_Sum]) -> _Sum | None:
        """V x and V * x, where V is nothing but weights."""
        position = next(i for i, term in enumerate(sums) if term.sparse)
        term, weights, x = sums[position], node.args[position], node.args[position - 1]
        if not term.dense.equals(0) or not all(entries.values.equals(1) for entries in term.sparse):
            return None
        if node.op is Op.PRODUCT and node.dims[2] == 1 and (position == 0 or node.size == 1):
            places = [np.divmod(entries.rows, node.dims[1]) for entries in term.sparse]
        elif node.calls("mul") and weights.size == node.size:
            places = [(entries.rows, entries.rows % x.size) for entries in term.sparse]
        else:
            return None
        scaled = [
            Entries(rows, entries.columns, build.gather(x, Index(factors)))
            for entries, (rows, factors) in zip(term.sparse, places, strict=True)
        ]
        return _Sum(build.constant(0, node.size), tuple(scaled))

    def _dense(self, node: Node) -> Node:
        args = [self._whole(arg) for arg in node.args]
        if node.op is Op.PRODUCT and node.dims[2] == 1 and _has_gaps(args[1]):
            # Only the columns that meet a tangent: an input or a bias has none.
            m = node.size
            products = [
                build.product(build.columns_of(args[0], m, at), x, m, x.size, 1) for at, x in args[1].parts
            ]
            return build.add_all(products, m)
        return build.spread(build.rebuild(node, args), node.size)

    def _whole(self, node: Node) -> Node:
        if node not in self.wholes:
            term = self._sums[node]
            direct = [self._direct(group, node.size) for group in _disjoint_groups(term.sparse, self._count)]
            self.wholes[node] = build.add_all([*direct, term.dense], node.size)
        return self.wholes[node]

    def _direct(self, group: Sequence[Entries], size: int) -> Node:
        owners = np.full(self._count, -1, np.int32)
        for entries in group:
            owners[entries.columns] = entries.rows
        label, value = str(len(self.terms)), build.constant(1)
        values = value
        if not all(entries.values.equals(1) for entries in group):
            values = build.scatter(self._count, [(Index(e.columns), e.values) for e in group])
            value = build.source(VALUE, label, 0, 1)
        self.terms.append(DirectTerm(owners, values))
        owner, rows = build.source(OWNER, label, 0, 1), build.source(ROW, ROW, 0, size)
        return build.apply("if_eq", owner, rows, value, build.constant(0))


def _has_gaps(node: Node) -> bool:
    return node.is_concatenation and sum(part.size for part in node.args) < node.size


def _picked(entries: Entries, index: Index, size: int) -> Entries | None:
    new_rows = np.full(size, -1, np.int32)
    new_rows[index.positions] = np.arange(len(index))
    kept = np.flatnonzero(new_rows[entries.rows] >= 0)
    if not len(kept):
        return None
    return Entries(
        new_rows[entries.rows[kept]], entries.columns[kept], build.gather(entries.values, Index(kept))
    )


def _disjoint_groups(sparse: Sequence[Entries], count: int) -> list[list[Entries]]:
    groups: list[tuple[NDArray[np.bool_], list[Entries]]] = []
    for entries in sparse:
        group = next((group for group in groups if not group[0][entries.columns].any()), None)
        if group is None:
            groups.append(group := (np.zeros(count, bool), []))
        group[0][entries.columns] = True
        group[1].append(entries)
    return [members for _, members in groups]
