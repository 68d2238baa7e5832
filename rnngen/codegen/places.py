"""Where a value stands in memory, and how C reads and writes it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rnngen.codegen import tree
from rnngen.codegen.target import MOST_LANES
from rnngen.codegen.tree import LANES, STEP, Expression, Integer, Statement, Type


@dataclass(frozen=True)
class Place:
    """An array. One that has a row for each step is reached through a macro, whose argument is the step."""

    pointer: Expression
    wide: bool = False  # each element is a whole vector
    offset: int = 0
    stride: Integer = 0  # from step to step
    padded: bool = True  # whole vectors may be added to it
    recent: int = 0  # how many elements the processor may still be storing, in whole vectors from offset 0 on

    def shifted(self, elements: int) -> Place:
        return replace(self, offset=self.offset + elements)

    def at(self, step: Integer) -> Place:
        """What this would be if the step were `step`."""
        assert isinstance(self.pointer, tree.FunctionCall)
        return replace(
            self, pointer=replace(self.pointer, operands=(self.pointer.operands[0] - STEP + step,))
        )

    def address(self, element: Integer = 0) -> Expression:
        return self.pointer + reals(element + self.offset, self.wide)

    def get(self, element: Integer = 0) -> Expression:
        """One element, as a vec."""
        address = self.address(element)
        return tree.load(address) if self.wide else tree.splat(tree.element_at(address))

    def put(self, element: Integer, value: Expression, add: bool = False) -> Statement:
        address = self.address(element)
        if self.wide:
            return tree.store(address, tree.arithmetic("+", self.get(element), value) if add else value)
        return tree.Assignment(tree.element_at(address), tree.first_lane(value), "+=" if add else "=")

    def load(self, element: Integer, phase: int | None = None) -> Expression:
        """A vector from `element` on. `phase` is `element` modulo the lanes, if that is known."""
        if self.recent and phase is not None and (shift := (self.offset + phase) % MOST_LANES):
            left = self.recent - self.offset - element
            return tree.call("v_load_across", self.address(element), shift, left, returns=Type.VEC)
        return tree.load(self.address(element))


def reals(elements: Integer, wide: bool) -> Integer:
    return elements * LANES if wide else elements


def whole_vectors(elements: int, wide: bool = False) -> Integer:
    """The reals that a signal takes with its padding."""
    if wide or elements % MOST_LANES == 0:
        return reals(elements, wide)
    return tree.call("PAD", elements, returns=Type.INT)
