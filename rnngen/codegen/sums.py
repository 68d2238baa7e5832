"""A lowering rule that orders each sum so that as little as possible waits for the recurrence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from rnngen.codegen import products
from rnngen.codegen.target import CodeTarget
from rnngen.ir import build
from rnngen.ir.node import DIRECTION, Node, Op, make, walk
from rnngen.ir.sweep import Sweep

# A value's lateness: the last sweep whose recurrence it waits for, then the operations since.
Lateness = tuple[int, int]
_LONGEST_SUM = 16


class SumOrder:
    """Adds the latest term last, and starts a matrix product from the terms that precede its vector."""

    def __init__(self, sweeps: Sequence[Sweep], target: CodeTarget) -> None:
        """`sweeps` are in running order."""
        self._target = target
        self._turns = {sweep.name: turn for turn, sweep in enumerate(sweeps, 1)}
        # Only a value's own sweep counts, so that it rounds alike whatever else is compiled with it.
        self._uses: dict[Node, int] = {}
        for _, same in groupby(sweeps, lambda sweep: sweep.name):
            roots = [*dict.fromkeys(root for sweep in same for root in sweep.roots)]
            new = [node for node in walk(roots, self._uses.__contains__) if node not in self._uses]
            self._uses = {**Counter([*roots, *(arg for node in new for arg in node.args)]), **self._uses}
        self._recurrent = {
            write.memory.name
            for write in sweeps[0].writes
            if any(node.op is Op.WINDOW for node in walk([write.value]))
        }
        self._terms: dict[Node, list[Node]] = {}
        self._private: set[Node] = set()
        self._latenesses: dict[Node, Lateness] = {}

    def __call__(self, old: Node, node: Node) -> Node:
        if self._uses[old] == 1:
            self._private.add(node)
        if not (old.calls("add") and node.calls("add") and node.varying):
            return node
        terms = [
            term
            for before, arg in zip(old.args, node.args, strict=True)
            for term in (self._terms.get(before, [arg]) if self._uses[before] == 1 else [arg])
        ]
        if len(terms) > _LONGEST_SUM:
            return node
        total, *rest = self._terms[old] = sorted(terms, key=self._lateness)
        for term in rest:
            if self._can_start_from(term, total):
                total = make(Op.PRODUCT, term.size, (*term.args, total), dims=term.dims)
            else:
                total = build.apply("add", total, term)
        return total

    def _can_start_from(self, product: Node, addend: Node) -> bool:
        if product not in self._private or not products.runs_packed(product, self._target):
            return False
        if len(product.args) > 2:
            return False
        vector, other = self._lateness(product.args[1]), self._lateness(addend)
        waits = vector[0] > 0 and not self._moves(product.args[0])
        if not waits and products.runs_hoisted(product, self._target):
            return False
        return addend.size == product.size and (other < vector or not waits)

    @staticmethod
    def _moves(matrix: Node) -> bool:
        """Made of the direction, so that its vector comes from an earlier sweep."""
        return any(node.op is Op.SOURCE and node.name == DIRECTION for node in walk([matrix]))

    def _lateness(self, root: Node) -> Lateness:
        for node in walk([root], stop=self._latenesses.__contains__):
            if node in self._latenesses:
                continue
            if node.op is Op.WINDOW and node.dims[0] <= 1 and node.label in self._recurrent:
                lateness = (self._turns[node.name], 0)
            elif node.varying:
                turn, steps = max((self._latenesses[arg] for arg in node.args), default=(0, 0))
                lateness = (turn, steps + (4 if node.op is Op.PRODUCT else 1))
            else:
                lateness = (0, 0)
            self._latenesses[node] = lateness
        return self._latenesses[root]
