"""Takes a sweep's duties; gives a place in the workspace to everything that outlives one step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rnngen.codegen.places import Layout, Place
from rnngen.codegen.regions import Names, Region, Tape
from rnngen.codegen.tape import Duties
from rnngen.ir.node import Node, Op
from rnngen.ir.step import INPUT, SCALE, TARGET
from rnngen.ir.sweep import FORWARD
from rnngen.spec.model import Memory, Spec


def state_offsets(memories: Sequence[Memory]) -> dict[str, int]:
    offsets, offset = {}, 0
    for memory in memories:
        offsets[memory.name] = offset
        offset += memory.size * memory.depth
    return offsets


def row_offset(memories: Sequence[Memory], name: str, lag: int) -> int:
    """Where a memory's value of `lag` steps ago stands in the flat state."""
    memory = next(memory for memory in memories if memory.name == name)
    return state_offsets(memories)[name] + (memory.depth - lag) * memory.size


def lagged(place: Place, lag: int) -> Place:
    return replace(place, pointer=place.pointer.format(t=f"{{t}} - {lag}")) if lag else place


class Storage:
    def __init__(
        self, spec: Spec, duties: Duties, windows: Sequence[Node], layout: Layout, names: Names
    ) -> None:
        """`windows` are all that the program reads: they decide which memories must be contiguous."""
        sweep = duties.sweep
        self.name = sweep.name
        prefix = sweep.name.upper()
        self.tape = Tape(f"{prefix}_TAPE", sweep.name, layout)
        self.scratch = Tape(f"{prefix}_SCRATCH", "scratch", layout)
        self.shared = Region(f"{prefix}_SHARED", "shared")
        self.totals = Region(f"{prefix}_TOTALS", f"{sweep.name}_totals")

        widths = {INPUT: spec.n_inputs, TARGET: spec.n_outputs, SCALE: spec.n_outputs}
        self.data = {
            array: self.tape.line(f"{prefix}_{array.upper()}", width, 0, padded=False)
            for array, width in widths.items()
            if not sweep.reads
        }
        self.memories: dict[str, Place] = {}
        for memory in sweep.memories:
            name = names.fresh(sweep.name, memory.label)
            spans_lags = any(node.label == memory.name and node.size > memory.size for node in windows)
            self.memories[memory.name] = (
                self.tape.slot(name, memory.size)
                if memory.depth == 1
                else self.tape.line(
                    name, memory.size, memory.depth, padded=not spans_lags and memory.size > 1
                )
            )
        self.kept = {w.value: self.memories[w.memory.name] for w in sweep.writes if not sweep.backwards}
        self.extra = [node for node in duties.kept if node not in self.kept]
        self.kept |= {node: self.tape.slot(names.fresh(sweep.name, node), node.size) for node in self.extra}

        # Totals stand end to end: they are also the columns of the Jacobian's recursion.
        self.n_totals = 0
        self.total_places: dict[Node, Place] = {}
        for total in duties.totals:
            self.total_places[total] = Place(self.totals.pointer, offset=self.n_totals, padded=False)
            self.n_totals += total.size
        self.totals.end = f"ROOM({self.n_totals})"

    def find(self, node: Node) -> Place | None:
        if node.op is Op.SOURCE and node.name in self.data:
            return self.data[node.name].shifted(node.dims[0])
        # Simulation runs the forward recursion under a name of its own.
        if node.op is Op.WINDOW and (node.name == self.name or (self.data and node.name == FORWARD)):
            return lagged(self.memories[node.label], node.dims[1])
        return self.kept.get(node) if node.args else None

    def close(self) -> list[Region]:
        return [*self.tape.close(), *self.scratch.close(), self.shared, self.totals]
