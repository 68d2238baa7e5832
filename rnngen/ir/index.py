"""Lists of positions in a flat vector, for slices, transposes, broadcasts and sums alike."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

Axes = tuple[tuple[int, int], ...]


class Index:
    """Immutable positions, equal by content."""

    def __init__(self, positions: ArrayLike) -> None:
        self._content = np.asarray(positions, dtype=np.int32).tobytes()
        self.positions: NDArray[np.int32] = np.frombuffer(self._content, dtype=np.int32)
        self.start = int(self.positions[0])

    @staticmethod
    def span(start: int, count: int) -> Index:
        return Index(np.arange(start, start + count, dtype=np.int32))

    @staticmethod
    def transposing(rows: int, columns: int) -> Index:
        """What to gather from a matrix to get its transpose."""
        return Index(grid(rows, columns).T)

    def __len__(self) -> int:
        return len(self.positions)

    def __hash__(self) -> int:
        return hash(self._content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self._content == other._content

    def at(self, inner: Index) -> Index:
        return Index(self.positions[inner.positions])

    @cached_property
    def contiguous(self) -> bool:
        return bool((np.diff(self.positions) == 1).all())

    @cached_property
    def injective(self) -> bool:
        return self.contiguous or int(np.bincount(self.positions).max()) == 1

    @cached_property
    def axes(self) -> Axes | None:
        """(count, stride) of nested loops from `start` that list the positions, outermost first."""
        axes: list[tuple[int, int]] = []
        starts = self.positions
        while len(starts) > 1:
            steps = np.diff(starts)
            changes = np.flatnonzero(steps != steps[0])
            count = int(changes[0]) + 1 if len(changes) else len(starts)
            if len(starts) % count or (np.diff(starts.reshape(-1, count)) != steps[0]).any():
                return None
            axes.insert(0, (count, int(steps[0])))
            starts = starts[::count]
        return tuple(axes)


def grid(*shape: int) -> NDArray[np.int32]:
    """Each element's flat position, in the given shape."""
    return np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
