"""Takes a spec's memories and the windows read of them; gives the state's layout, which suits every target.

A memory of several lags is a ring, so that a step moves no old value. If a window spans several of its lags,
the ring is stored twice, end to end, and the window is always one run of elements.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rnngen.codegen.places import Place, offset_by, padded
from rnngen.ir.node import Node
from rnngen.spec.model import Memory

# Padding each row saves a stall on reading a new one, which only the first few lags could meet.
_DEEPEST_PADDED = 8


@dataclass(frozen=True)
class Line:
    memory: Memory
    number: int
    offset: int
    stride: int
    copies: int
    whole_vectors: bool  # a row has room for a vector of any width

    @property
    def head(self) -> str:
        """The C variable that holds the number of the oldest row."""
        return f"oldest{self.number}"

    def row(self, lag: int, copy: int = 0) -> Place:
        depth = self.memory.depth
        start = offset_by("past", self.offset + copy * depth * self.stride)
        if depth == 1:
            return Place(start)
        row = offset_by(self.head, depth - lag)
        if self.copies == 1 and lag < depth:
            row = f"{self.head} >= {lag} ? {self.head} - {lag} : {row}"
        return Place(f"{start} + ({row}) * {self.stride}")


class StateLayout:
    """`size` counts the reals, with room for a load to run past the last."""

    def __init__(self, memories: Sequence[Memory], windows: Sequence[Node], most_lanes: int) -> None:
        spanned = {window.label for window in windows if window.dims[0] != window.dims[1]}
        lines = [
            (m, m.size > 1 and m.name not in spanned and m.depth <= _DEEPEST_PADDED, number)
            for number, m in enumerate(memories)
        ]
        placed, end = {}, 0
        # Whole vectors first, so that they are aligned if the state is.
        for memory, whole, number in sorted(lines, key=lambda line: not line[1]):
            stride = padded(memory.size, most_lanes) if whole else memory.size
            placed[number] = Line(memory, number, end, stride, 1 + (memory.name in spanned), whole)
            end += stride * memory.depth * placed[number].copies
        self.lines = {m.name: placed[number] for number, m in enumerate(memories)}
        self.size = end + most_lanes
        self.rings = [line for line in self.lines.values() if line.memory.depth > 1]

    def window(self, node: Node) -> Place:
        return self.lines[node.label].row(node.dims[1])
