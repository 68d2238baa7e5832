"""Lays out arrays in a workspace and on the stack.

An offset is a C constant wherever it depends on the number of lanes, which the preprocessor picks.
"""

from __future__ import annotations

from dataclasses import dataclass

from rnngen.codegen import tree
from rnngen.codegen.names import Identifiers
from rnngen.codegen.places import Place, reals, whole_vectors
from rnngen.codegen.target import CodeTarget, padded
from rnngen.codegen.tree import STEP, Expression, Integer, Statement, Symbol, Type

BLOCK = Symbol(Type.INT, "BLOCK")
_ANY_STEP = Symbol(Type.INDEX, "(k)")


def room(count: Integer) -> Expression:
    """Whole cache lines for `count` reals, and for a vector that runs past them."""
    return tree.call("ROOM", count, returns=Type.INT)


class Region:
    """A run of arrays behind one pointer. The C constant `size` holds its length."""

    def __init__(self, size: str, base: str, names: Identifiers, owner: str = "") -> None:
        self.size, self.base = Symbol(Type.INT, size), tree.pointer(base)
        self.end: Integer = 0
        self.constants: list[tuple[Expression, Integer]] = []
        self.macros: list[tuple[Expression, Expression]] = []
        self._names, self._owner = names, owner
        self._slots: list[tuple[Place, Integer]] = []

    def reserve(self, stem: str, extent: Integer) -> Integer:
        """The new array's offset."""
        offset = self.end
        if not isinstance(offset, int):
            offset = Symbol(Type.INT, self._names.fresh(stem, "offset", self._owner))
            self.constants.append((offset, self.end))
        self.end = offset + extent
        return offset

    def array(self, stem: str, role: str, extent: Integer, wide: bool = False) -> Place:
        macro = Symbol(Type.POINTER, self._names.fresh(stem, role, self._owner), self.base.name)
        self.macros.append((macro, self.base + self.reserve(stem, room(extent))))
        return Place(macro, wide)

    def rows(self, stem: str, size: int, wide: bool, depth: int = 0, padding: bool = False) -> Place:
        """A row for each step of a block, and `depth` before it. Unpadded, several rows are one run."""
        stride = whole_vectors(size, wide) if padding else reals(size, wide)
        place = Place(self._row_macro(stem), wide, stride=stride, padded=padding)
        self._define(place, self.reserve(stem, room((BLOCK + depth) * stride)), depth)
        return place

    def slot(self, stem: str, size: int, wide: bool) -> Place:
        """The same with a depth of 1, in rows that other signals share, so that a sweep reads one stream."""
        place = Place(self._row_macro(stem), wide, stride=Symbol(Type.INT, f"{self.size.name}_ROW"))
        self._slots.append((place, 1 if size == 1 and not wide else whole_vectors(size, wide)))
        return place

    def close(self) -> None:
        if self._slots:
            row = self._slots[0][0].stride
            assert isinstance(row, Expression)
            others, self.end = self.end, 0
            # Single numbers come last, where they misalign nothing.
            slots = sorted(self._slots, key=lambda slot: slot[1] == 1)
            offsets = [self.reserve(_stem_of(place), extent) for place, extent in slots]
            length = tree.call("PAD", self.end, returns=Type.INT) if slots[-1][1] == 1 else self.end
            self.constants.append((row, tree.call("STAGGER", length, returns=Type.INT)))
            self.end = others
            start = self.reserve(f"{self.size.name.lower()} rows", room((BLOCK + 1) * row))
            for (place, _), offset in zip(slots, offsets, strict=True):
                self._define(place, start + offset, 1)
        self.constants.append((self.size, self.end))

    def _row_macro(self, stem: str) -> Expression:
        return tree.FunctionCall(
            Type.POINTER, self._names.fresh(stem, "at", self._owner), (STEP,), self.base.name
        )

    def _define(self, place: Place, offset: Integer, depth: int) -> None:
        self.macros.append((place.pointer, self.base + offset + (_ANY_STEP + depth) * place.stride))


def _stem_of(place: Place) -> str:
    assert isinstance(place.pointer, tree.FunctionCall)
    return place.pointer.name.removesuffix("_at")


@dataclass
class Temporaries:
    """Arrays that last one step. They go on the stack while it has room, and then behind `scratch`."""

    target: CodeTarget
    region: Region | None = None  # without one, offsets are plain numbers that suit every processor
    room: int = 1024  # on the stack, in elements
    largest: int = 128  # of one array there
    macro: str = "TEMPORARY"  # that declares one there
    stack: int = 0  # elements taken
    scratch: int = 0  # reals taken, if there is no region

    def declare(self, array: Symbol, size: int, wide: bool) -> Statement:
        if size <= min(self.room - self.stack, self.largest):
            self.stack += size
            return tree.call(self.macro, array, reals(size, wide))
        if self.region:
            offset = self.region.reserve(array.name, room(reals(size, wide)))
        else:
            offset, lanes = self.scratch, self.target.most_lanes
            self.scratch += size * lanes if wide else padded(size, lanes) + lanes
        return tree.Declaration(array, tree.pointer("scratch") + offset)
