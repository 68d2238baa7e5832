"""The delay lines of code that takes one sample at a time. Kernels keep their past on a tape instead."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from rnngen.codegen import tree
from rnngen.codegen.body import Body
from rnngen.codegen.emit import Store
from rnngen.codegen.names import in_role
from rnngen.codegen.places import Place, reals
from rnngen.codegen.target import CodeTarget, padded
from rnngen.codegen.tree import Statement, Symbol, Type
from rnngen.ir.node import Node, Op, spanned_memories
from rnngen.ir.sweep import Sweep
from rnngen.spec.model import Memory

# Padding each row saves a stall on reading a new one, which only the first few lags could meet.
_DEEPEST_PADDED = 8


class FlatState:
    """The sweeps' memories end to end in `array`, each oldest value first, as callers see a state."""

    def __init__(self, sweeps: Sequence[Sweep], array: Place) -> None:
        self._array, self.size = array, 0
        self._starts: dict[tuple[str, str], tuple[Memory, int]] = {}
        for sweep in sweeps:
            for memory in sweep.memories:
                self._starts[sweep.name, memory.name] = memory, self.size
                self.size += memory.n_state

    def row(self, sweep: str, name: str, lag: int) -> Place:
        memory, start = self._starts[sweep, name]
        return self._array.shifted(start + (memory.depth - lag) * memory.size)

    def windows(self, nodes: Iterable[Node]) -> dict[Node, Place]:
        own = (node for node in nodes if node.op is Op.WINDOW and (node.name, node.label) in self._starts)
        return {node: self.row(node.name, node.label, node.dims[1]) for node in own}

    def advance(self, sweep: str, memory: Memory, value: Place) -> list[Statement]:
        oldest = self.row(sweep, memory.name, memory.depth).address()
        return [tree.call("push", oldest, value.address(), reals(memory.size, value.wide), memory.depth)]


@dataclass(frozen=True)
class Ring:
    """If a window spans several lags, the ring is stored twice, so that the window is always one run."""

    memory: Memory
    number: int
    offset: int
    stride: int
    copies: int
    whole_vectors: bool  # a row has room for a vector of any width

    @property
    def oldest(self) -> Symbol:
        """The field that holds the number of the oldest row."""
        return Symbol(Type.INDEX, f"state->oldest[{self.number}]", "state")

    def row(self, lag: int, copy: int = 0) -> Place:
        depth = self.memory.depth
        start = Symbol(Type.POINTER, "state->past", "state") + (self.offset + copy * depth * self.stride)
        if depth == 1:
            return Place(start)
        row = self.oldest + (depth - lag)
        if self.copies == 1 and lag < depth:
            row = tree.conditional(self.oldest, ">=", lag, self.oldest - lag, row)
        return Place(start + row * self.stride)


class RingState:
    """A layout for every processor. `size` counts the reals, with room for a load to run past the last."""

    def __init__(self, memories: Sequence[Memory], nodes: Iterable[Node], target: CodeTarget) -> None:
        windows = [node for node in nodes if node.op is Op.WINDOW]
        spanned = spanned_memories(windows)
        whole = {m: m.size > 1 and m.name not in spanned and m.depth <= _DEEPEST_PADDED for m in memories}
        rings, end = {}, 0
        # Whole vectors first, so that they are aligned if the state is.
        for number, m in sorted(enumerate(memories), key=lambda pair: not whole[pair[1]]):
            stride = padded(m.size, target.most_lanes) if whole[m] else m.size
            rings[m] = Ring(m, number, end, stride, 1 + (m.name in spanned), whole[m])
            end += stride * m.depth * rings[m].copies
        self.rings: Mapping[str, Ring] = {memory.name: rings[memory] for memory in memories}
        self.size = end + target.most_lanes
        self.has_delay_lines = any(memory.depth > 1 for memory in memories)
        self.windows = {window: self.rings[window.label].row(window.dims[1]) for window in windows}

    def advance(self, sweep: str, memory: Memory, value: Place) -> list[Statement]:
        """The new value takes the oldest one's row."""
        ring, last = self.rings[memory.name], memory.depth - 1
        rows = [ring.row(memory.depth, copy).address() for copy in range(ring.copies)]
        kept = [tree.call("keep", row, value.address(), memory.size, int(ring.whole_vectors)) for row in rows]
        turn = tree.Assignment(ring.oldest, tree.conditional(ring.oldest, "==", last, 0, ring.oldest + 1))
        return [*kept, turn] if last else [*kept]


def advancing(
    body: Body, sweeps: Sequence[Sweep], state: FlatState | RingState
) -> tuple[list[Store], list[Statement]]:
    """Stores of the memories' new values, and the statements that then put them in the state."""
    stores, statements = [], []
    for sweep in sweeps:
        for write in sweep.writes:
            name = body.locals.fresh(in_role(sweep.name, write.memory.name), "new")
            stores.append(Store(write.value, body.array(name, write.value.size)))
            statements += state.advance(sweep.name, write.memory, stores[-1].place)
    return stores, statements
