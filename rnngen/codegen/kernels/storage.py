"""Gives a place in the workspace to everything of a sweep that outlives one step."""

from __future__ import annotations

from collections.abc import Sequence

from rnngen.codegen import tree
from rnngen.codegen.kernels.tape import Workload
from rnngen.codegen.names import Names, in_role
from rnngen.codegen.places import Place
from rnngen.codegen.target import CodeTarget
from rnngen.codegen.tree import STEP
from rnngen.codegen.workspace import Region, room
from rnngen.ir.node import Node, Op, spanned_memories
from rnngen.ir.step import INPUT, SCALE, TARGET


class Storage:
    """`places` has what later sweeps find here: the data, the windows, and the values on the tape."""

    def __init__(
        self, name: str, work: Workload, leaves: Sequence[Node], target: CodeTarget, names: Names
    ) -> None:
        """`leaves` are all that the program reads: they decide which memories must be contiguous."""
        sweep, spec, wide = work.sweep, work.sweep.step.spec, target.wide
        self.name, self.work = name, work
        bases = {"TAPE": name, "SCRATCH": "scratch", "SHARED": "shared", "TOTALS": f"{name}_totals"}
        self.regions = [Region(f"{name.upper()}_{part}", base, names, name) for part, base in bases.items()]
        self.tape, self.scratch, self.shared, self.totals = self.regions
        widths = {} if sweep.reads else {INPUT: spec.n_inputs, TARGET: spec.n_outputs, SCALE: spec.n_outputs}
        self.data = {array: self.tape.rows(array, width, wide) for array, width in widths.items()}
        self.output = self.tape.rows("outputs", sweep.output.size, wide) if sweep.output else None

        spanned = spanned_memories(leaves)
        self.memories: dict[str, Place] = {}
        for memory in sweep.memories:
            stem = in_role(sweep.name, memory.name) + " from later" * sweep.backwards
            padding = memory.size > 1 and memory.name not in spanned
            self.memories[memory.name] = (
                self.tape.slot(stem, memory.size, wide)
                if memory.depth == 1
                else self.tape.rows(stem, memory.size, wide, memory.depth, padding)
            )
        self.kept = {w.value: self.memories[w.memory.name] for w in sweep.writes if not sweep.backwards}
        self.extra = [node for node in work.kept if node not in self.kept]
        self.kept |= {node: self.tape.slot(names.stem(node), node.size, wide) for node in self.extra}

        self.leaves = {
            x: self.data[x.name].shifted(x.dims[0]) for x in leaves if x.op is Op.SOURCE and x.name in widths
        }
        for x in leaves:
            if x.op is Op.WINDOW and x.name == sweep.name:
                self.leaves[x] = self.memories[x.label].at(STEP - x.dims[1])

        # Totals stand end to end: they are also the columns of the Jacobian's recursion.
        self.n_totals = 0
        self.total_places: dict[Node, Place] = {}
        for total in work.totals:
            self.total_places[total] = Place(
                tree.pointer(f"{name}_totals"), offset=self.n_totals, padded=False
            )
            self.n_totals += total.size
        self.totals.end = room(self.n_totals)

    @property
    def places(self) -> dict[Node, Place]:
        return self.kept | self.leaves
