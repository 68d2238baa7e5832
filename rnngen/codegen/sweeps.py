"""Takes one sweep; gives the statements of its three C functions.

prepare   once per call: expressions of the weights, and packed matrices
block     once per block of steps: the recursion, with whole-block products before and after it
finish    once per call: from the totals to the result
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rnngen.codegen import moves, products
from rnngen.codegen.body import Body, Invariants, Store
from rnngen.codegen.places import Layout, Place
from rnngen.codegen.regions import Names, Region
from rnngen.codegen.storage import Storage, lagged, row_offset, state_offsets
from rnngen.codegen.tape import Duties, is_block_product
from rnngen.codegen.temporaries import Temporaries
from rnngen.ir import build
from rnngen.ir.node import Node, Op
from rnngen.ir.sweep import SEED, Sweep
from rnngen.spec.model import Memory, Spec

# Steps in each product before the loop. A block is a multiple of it.
HOISTED_ROWS = 16


@dataclass
class SweepCode:
    sweep: Sweep
    n_totals: int
    prepare: list[str] = field(default_factory=list)
    before: list[str] = field(default_factory=list)
    step: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    finish: list[str] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    routines: list[tuple[str, str, str]] = field(default_factory=list)


class _Writer:
    """The surroundings of one step's code, and the parts that every kind of sweep shares."""

    def __init__(
        self, spec: Spec, duties: Duties, storages: Sequence[Storage], layout: Layout, names: Names
    ) -> None:
        """`storages` are those of the sweeps that this one reads, then its own."""
        self.spec, self.duties, self.sweep = spec, duties, duties.sweep
        self.layout, self.names = layout, names
        *self.earlier, self.own = storages
        self.code = SweepCode(self.sweep, self.own.n_totals)
        self.prepare, self.finish = self._once_per_call(), self._once_per_call()
        self.step = Body(layout, names, self)
        self.temporaries = Temporaries()
        self.hoisted: dict[Node, Place] = {}
        self.panels: dict[tuple[Node, int], Place] = {}

    def write(self) -> SweepCode:
        self._write_steps()
        if result := self.sweep.result:
            moves.deliver(self.finish, result, Place("result"))
        return replace(
            self.code,
            prepare=self.prepare.lines,
            step=self.temporaries.declarations + self.step.lines,
            finish=self.finish.lines,
            regions=self.own.close(),
            routines=self.names.new_routines(),
        )

    def _write_steps(self) -> None:
        raise NotImplementedError

    def _once_per_call(self) -> Body:
        totals = {node: place for s in (*self.earlier, self.own) for node, place in s.total_places.items()}

        def known(node: Node) -> Place | None:
            return Place(node.name, offset=node.dims[0]) if node.op is Op.SOURCE else totals.get(node)

        def allocate(node: Node) -> Place:
            return self.own.shared.array(self.names.fresh("fixed", node), str(node.size))

        return Body(replace(self.layout, batch=False), self.names, Invariants(known, allocate))

    def _stored(self, node: Node) -> Place | None:
        """The place of a value that stands in memory before the step begins."""
        places = (
            storage.find(node) for storage in ([*self.earlier, self.own] if not node.args else self.earlier)
        )
        return next(filter(None, places), None) or self.hoisted.get(node)

    def has(self, node: Node) -> bool:
        return not node.varying or self._stored(node) is not None

    def locate(self, node: Node) -> Place:
        return (node.varying and self._stored(node)) or self.prepare.place(node)

    def allocate(self, node: Node) -> Place:
        name, wide = self.names.fresh("a", node), self.layout.batch
        place = self.temporaries.on_stack(name, node.size, wide)
        return place or self.own.scratch.region.array(name, self.layout.tight(node.size), wide)

    def packed(self, matrix: Node, rows: int, columns: int) -> Place:
        if (matrix, rows) not in self.panels:
            place = self.own.shared.array(self.names.fresh("panels"), f"PAD({rows}) * {columns}")
            products.pack(self.prepare, place, matrix, rows, columns)
            self.panels[matrix, rows] = place
        return self.panels[matrix, rows]


class BlockWriter(_Writer):
    """A sweep that runs over a block of steps, from a state and to a state."""

    def _write_steps(self) -> None:
        if not self.layout.batch:
            self._hoist_products()
        stores = self._memory_stores() + [Store(node, self.own.kept[node]) for node in self.own.extra]
        if output := self.sweep.output:
            line = self.own.tape.line(f"{self.sweep.name.upper()}_OUTPUT", output.size, 0, padded=False)
            stores.append(Store(output, line))
        stores += self._plain_totals() + self._outer_totals()
        self.step.emit(stores)

    def _hoist_products(self) -> None:
        for node in self.duties.computed:
            if not products.runs_hoisted(node, self.layout) or len(node.args) > 2:
                continue
            (matrix, vector), (m, k, _) = node.args, node.dims
            x = self._stored(vector)
            if x and not (vector.op is Op.WINDOW and self.own.find(vector)):
                y = self.hoisted[node] = self.own.scratch.slot(self.names.fresh("hoisted", node), m)
                columns = self.prepare.place(build.transpose(matrix, m, k)).address()
                call = products.Multiply(
                    (y.address(), y.stride), (x.address(), x.stride, 1), (columns, m), (HOISTED_ROWS, k, m)
                ).apart(self.names)
                self.code.before.append(f"for (ptrdiff_t t = 0; t < steps; t += {HOISTED_ROWS}) {call}")

    def _memory_stores(self) -> list[Store]:
        sweep = self.sweep
        written = {write.memory for write in sweep.writes}
        # A memory of one lag has one writer, which need not add.
        adding = {m for m in sweep.memories if sweep.backwards and (m.depth > 1 or m not in written)}
        for memory in sweep.memories:
            self._carry(memory, clear=memory in adding)
        return [
            Store(
                write.value, lagged(self.own.memories[write.memory.name], write.last), write.memory in adding
            )
            for write in sweep.writes
        ]

    def _carry(self, memory: Memory, clear: bool) -> None:
        """Moves a memory between the state and the rows at the block's two ends."""
        rows, width = self.own.memories[memory.name], self.layout.tight(memory.size)
        state = Place("state", self.layout.batch, state_offsets(self.spec.memories)[memory.name]).address()
        first, last = (rows.address(step=f"{end}-{memory.depth}") for end in ("", "steps "))
        entry, exit_ = (last, first) if self.sweep.backwards else (first, last)
        # A deeper memory has rows of its own. One of a single lag shares them with other signals.
        if clear and memory.depth > 1:
            self.code.before.append(f"memset({first}, 0, (size_t)steps * {rows.stride} * sizeof(real));")
        elif clear:
            self.code.before.append(f"clear_rows({first}, {rows.stride}, steps, {width});")
        self.code.before.append(
            f"copy_rows({entry}, {rows.stride}, {state}, {width}, {memory.depth}, {width});"
        )
        self.code.after.append(
            f"copy_rows({state}, {width}, {exit_}, {rows.stride}, {memory.depth}, {width});"
        )

    def _plain_totals(self) -> list[Store]:
        stores = []
        for total in self.duties.totals:
            if terms := [term for term in total.args if not is_block_product(term)]:
                extent = self.layout.extent(total.size)
                sums = self.own.scratch.region.array(self.names.fresh("sums"), extent, self.layout.batch)
                self.code.before.append(f"memset({sums.address()}, 0, {extent} * sizeof(real));")
                target = self.own.total_places[total].address()
                self.code.after.append(f"add_sums({target}, {sums.address()}, {total.size});")
                stores += [Store(term, sums, add=True) for term in terms]
        return stores

    def _outer_totals(self) -> list[Store]:
        extra: dict[Node, Place] = {}

        def rows_of(node: Node) -> Place:
            if place := self._stored(node) or self.own.kept.get(node) or extra.get(node):
                return place
            if node.is_slice and (whole := self._stored(node.args[0])):
                return whole.shifted(node.indexes[0].start)
            extra[node] = self.own.scratch.slot(self.names.fresh("factor", node), node.size)
            return extra[node]

        for total, outer in self.duties.outers:
            (a, b), (m, _, n) = map(rows_of, outer.args), outer.dims
            self.code.after.append(
                products.Multiply(
                    (self.own.total_places[total].address(), n),
                    (a.address(step="0"), self.layout.tight(1), a.stride),
                    (b.address(step="0"), b.stride),
                    (m, "steps", n),
                    add=True,
                    kernel=products.total_kernel(self.layout, m, n),
                ).apart(self.names)
            )
        return [Store(node, place) for node, place in extra.items()]


class RowWriter(_Writer):
    """A backward sweep over one step: from `seed` to a row of `slopes` by the state and one of totals.

    The seed has the adjoint of each memory's new value, then that of the residuals.
    """

    def _stored(self, node: Node) -> Place | None:
        sizes = {memory.name: memory.size for memory in self.sweep.memories}
        if node.op is Op.SOURCE and node.name == SEED:
            return Place(SEED, offset=sum(sizes.values()))
        if node.op is Op.WINDOW and node.name == self.sweep.name:
            return Place(SEED, offset=sum([*sizes.values()][: [*sizes].index(node.label)]))
        return super()._stored(node)

    def _write_steps(self) -> None:
        stores = []
        for write in self.sweep.writes:
            offset = row_offset(self.sweep.memories, write.memory.name, write.last)
            stores.append(Store(write.value, Place("slopes", offset=offset, padded=False), add=True))
        self.step.emit(stores, needed=self.duties.step_roots[len(stores) :])
        # In rising order, so that each total overwrites what the one before it spilled.
        for total in self.duties.totals:
            target = self.own.total_places[total]
            for position, term in enumerate(total.args):
                if is_block_product(term):
                    (a, b), (m, _, n) = (self.step.place(x).address() for x in term.args), term.dims
                    call = products.Multiply(
                        (target.address(), n), (a, 1, 0), (b, 0), (m, 1, n), position > 0
                    )
                    self.step.lines.append(call.inline())
                else:
                    self.step.emit([Store(term, target, add=position > 0)])
