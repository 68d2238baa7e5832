"""Lays out the workspace. Offsets are C constants, because the preprocessor picks the lane count."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from rnngen.codegen.places import Layout, Place
from rnngen.ir.node import Node


@dataclass(frozen=True)
class Caption:
    """What generated code says of a node: a name for its variable, and the equation that it computes."""

    name: str
    equation: str


class Names:
    """C identifiers. The number in each keeps a user's name apart from all of C's and ours."""

    def __init__(self, captions: Mapping[Node, Caption]) -> None:
        self.captions = captions
        self._count = 0
        self._routines: dict[tuple[str, str], str] = {}
        self._defined = 0

    def fresh(self, stem: str, subject: Node | str = "") -> str:
        if isinstance(subject, Node):
            subject = self.captions[subject].name if subject in self.captions else ""
        self._count += 1
        return "_".join([f"{stem}{self._count}", *re.findall("[A-Za-z0-9]+", subject)])[:40]

    def routine(self, stem: str, parameters: str, statement: str) -> str:
        """The name of a function that runs `statement`. Equal statements share one."""
        if (parameters, statement) not in self._routines:
            self._routines[parameters, statement] = self.fresh(stem)
        return self._routines[parameters, statement]

    def new_routines(self) -> list[tuple[str, str, str]]:
        """The name, parameters and statement of those made since the last call."""
        routines = [(name, *key) for key, name in self._routines.items()][self._defined :]
        self._defined += len(routines)
        return routines


@dataclass
class Region:
    """A run of arrays behind the C pointer `pointer`. `name` is the constant that holds its length."""

    name: str
    pointer: str
    constants: list[tuple[str, str]] = field(default_factory=list)
    macros: list[tuple[str, str]] = field(default_factory=list)
    end: str = "0"

    def reserve(self, name: str, extent: str) -> str:
        """The constant that holds the new array's offset."""
        offset = f"AT_{name}"
        self.constants.append((offset, self.end))
        self.end = f"{offset} + {extent}"
        return offset

    def array(self, name: str, extent: str, wide: bool = False) -> Place:
        self.macros.append((name, f"({self.pointer} + {self.reserve(name, f'ROOM({extent})')})"))
        return Place(name, wide)


class Tape:
    """The rows of one block of steps. Most signals share a row, so that a sweep reads a single stream."""

    def __init__(self, name: str, pointer: str, layout: Layout) -> None:
        self.region = Region(name, pointer)
        self._row = Region(f"{name}_ROW", pointer)
        self._layout = layout
        self._rows_at = self.region.reserve(f"{name}_ROWS", f"ROOM((BLOCK + 1) * {self._row.name})")
        self._scalars: list[str] = []

    def slot(self, name: str, size: int) -> Place:
        """Room in the shared row, for this step and the one before."""
        if size == 1 and not self._layout.batch:
            self._scalars.append(name)
        else:
            self._row.reserve(name, self._layout.extent(size))
        return self._by_step(name, f"{self._rows_at} + AT_{name}", 1, self._row.name, padded=True)

    def line(self, name: str, size: int, depth: int, padded: bool) -> Place:
        """An array of its own, with `depth` rows before the block. Unpadded, several lags are one vector."""
        stride = self._layout.extent(size) if padded else self._layout.tight(size)
        offset = self.region.reserve(name, f"ROOM((BLOCK + {depth}) * {stride})")
        return self._by_step(name, offset, depth, stride, padded)

    def _by_step(self, name: str, offset: str, depth: int, stride: str, padded: bool) -> Place:
        self.region.macros.append(
            (f"{name}(t)", f"({self.region.pointer} + {offset} + ((t) + {depth}) * {stride})")
        )
        return Place(name + "({t})", self._layout.batch, stride=stride, padded=padded)

    def close(self) -> list[Region]:
        for name in self._scalars:
            self._row.reserve(name, "1")
        self._row.end = f"STAGGER(PAD({self._row.end}))"
        return [self._row, self.region]
