"""Splits a sweep's work on a block of steps into phases.

Only the recursion needs a loop over the steps. Large products whose vectors are known run before it, and the
weights' gradients after it, each over many steps at once.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from rnngen.codegen import products, tree
from rnngen.codegen.emit import Phase, Store
from rnngen.codegen.kernels.storage import Storage
from rnngen.codegen.kernels.tape import is_block_product
from rnngen.codegen.names import Names
from rnngen.codegen.past import FlatState
from rnngen.codegen.places import Place, reals, whole_vectors
from rnngen.codegen.target import CodeTarget
from rnngen.codegen.tree import REAL_BYTES, STEP, STEPS, Statement
from rnngen.derive.recursions import SEED
from rnngen.ir import build
from rnngen.ir.node import Node
from rnngen.spec.model import Memory

# Steps in each product before the loop. A block is a multiple of it.
HOISTED_ROWS = 16


@dataclass
class BlockPlan:
    """The phases of a sweep over `steps` steps, between statements that move the state in and out."""

    own: Storage
    known: Mapping[Node, Place]  # before the sweep begins
    target: CodeTarget
    names: Names
    opening: list[Statement] = field(default_factory=list)
    closing: list[Statement] = field(default_factory=list)

    def phases(self) -> list[Phase]:
        own, sweep = self.own, self.own.work.sweep
        before = self._hoisted_products()
        hoisted = {store.value: store.place for phase in before for store in phase.stores}
        factors, after = self._outer_totals({**self.known, **hoisted})
        stores = self._memory_stores() + [Store(node, own.kept[node]) for node in own.extra]
        stores += [Store(sweep.output, own.output)] if sweep.output and own.output else []
        stores += self._plain_totals() + factors
        loop = tree.Loop(STEP, STEPS, backwards=sweep.backwards)
        return [*before, Phase(self.target, stores, loop, known=hoisted), *after]

    def _hoisted_products(self) -> list[Phase]:
        phases: list[Phase] = []
        ready = {
            node: place
            for node, place in self.known.items()
            if node not in self.own.leaves or node.name != self.own.work.sweep.name
        }
        for node in self.own.work.computed:
            if products.runs_hoisted(node, self.target) and len(node.args) == 2 and node.args[1] in ready:
                vector = {node.args[1]: ready[node.args[1]]}
                ready[node] = self.own.scratch.slot(self.names.stem(node), node.size, wide=False)
                loop = tree.Loop(STEP, STEPS, stride=HOISTED_ROWS)
                phases.append(
                    Phase(self.target, [Store(node, ready[node])], loop, known=vector, rows=HOISTED_ROWS)
                )
        return phases

    def _memory_stores(self) -> list[Store]:
        sweep = self.own.work.sweep
        written = {write.memory for write in sweep.writes}
        # A memory of one lag has one writer, which need not add.
        adding = {m for m in sweep.memories if sweep.backwards and (m.depth > 1 or m not in written)}
        for memory in sweep.memories:
            self._carry(memory, clear=memory in adding)
        rows = self.own.memories
        return [
            Store(w.value, rows[w.memory.name].at(STEP - w.last), w.memory in adding) for w in sweep.writes
        ]

    def _carry(self, memory: Memory, clear: bool) -> None:
        """Moves a memory between the state and the rows at the block's two ends."""
        sweep, wide, depth = self.own.work.sweep, self.target.wide, memory.depth
        rows, width = self.own.memories[memory.name], reals(memory.size, wide)
        state = Place(tree.pointer("state"), wide).address(sweep.step.spec.state_offset(memory.name, depth))
        first, last = rows.at(-depth).address(), rows.at(STEPS - depth).address()
        entry, exit_ = (last, first) if sweep.backwards else (first, last)
        # A deeper memory has rows of its own. One of a single lag shares them with other signals.
        if clear and depth > 1:
            self.opening.append(tree.call("memset", first, 0, REAL_BYTES * STEPS * rows.stride))
        elif clear:
            self.opening.append(tree.call("clear_rows", first, rows.stride, STEPS, width))
        self.opening.append(tree.call("copy_rows", entry, rows.stride, state, width, depth, width))
        self.closing.append(tree.call("copy_rows", state, width, exit_, rows.stride, depth, width))

    def _plain_totals(self) -> list[Store]:
        stores, wide = [], self.target.wide
        for total in self.own.work.totals:
            if terms := [term for term in total.args if not is_block_product(term)]:
                extent = whole_vectors(total.size, wide)
                sums = self.own.scratch.array(self.names.stem(terms[0]), "sums", extent, wide)
                self.opening.append(tree.call("memset", sums.address(), 0, REAL_BYTES * extent))
                self.closing.append(
                    tree.call("add_sums", self.own.total_places[total].address(), sums.address(), total.size)
                )
                stores += [Store(term, sums, add=True) for term in terms]
        return stores

    def _outer_totals(self, known: Mapping[Node, Place]) -> tuple[list[Store], list[Phase]]:
        """Stores that leave the factors of outer products in rows, and the phase that sums the products."""
        own, stores, factors = self.own, [], {}
        for node in dict.fromkeys(factor for _, outer in own.work.outers for factor in outer.args):
            place = known.get(node) or own.kept.get(node)
            if not place and node.is_slice and node.args[0] in known:
                place = known[node.args[0]].shifted(node.indexes[0].start)
            if not place:
                place = own.scratch.slot(self.names.stem(node), node.size, self.target.wide)
                stores.append(Store(node, place))
            factors[node] = place.at(0)
        sums = [Store(outer, own.total_places[total], add=True) for total, outer in own.work.outers]
        titles = ["The sums over k of outer products, each as one matrix product"]
        return stores, [Phase(self.target, sums, titles=titles, known=factors, rows=STEPS)] * bool(sums)


def row_phases(own: Storage, target: CodeTarget) -> list[Phase]:
    """A backward sweep over one step: from `seed` to a row of `slopes` by the state, and one of totals.

    The seed has the adjoint of each memory's new value, then that of the residuals.
    """
    work, sweep, seed = own.work, own.work.sweep, Place(tree.pointer(SEED))
    known = {}
    for memory in sweep.memories:
        known[build.window(sweep.name, memory.name, memory.size, 0, 0)], seed = (
            seed,
            seed.shifted(memory.size),
        )
    known[build.source(SEED, SEED, 0, sweep.step.residuals.size)] = seed
    slopes = FlatState([sweep], Place(tree.pointer("slopes"), padded=False))
    stores = [Store(w.value, slopes.row(sweep.name, w.memory.name, w.last), add=True) for w in sweep.writes]
    # In rising order, so that each total overwrites what the one before it spilled.
    return [Phase(target, stores, known=known, needed=work.step_roots[len(stores) :])] + [
        Phase(
            target,
            [Store(term, own.total_places[total], add=n > 0)],
            rows=1 if is_block_product(term) else None,
        )
        for total in work.totals
        for n, term in enumerate(total.args)
    ]
