"""A function's statements so far, and where each value that they know of stands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Protocol

from rnngen.codegen import tree
from rnngen.codegen.names import Identifiers, Names
from rnngen.codegen.places import Place
from rnngen.codegen.target import MOST_LANES, CodeTarget
from rnngen.codegen.tree import ELEMENT, LANES, Expression, Integer, Statement, Type
from rnngen.codegen.workspace import Region, Temporaries
from rnngen.ir.node import Node, Op


class WeightStore(Protocol):
    """Holds the expressions of the weights, so that no step computes them."""

    def place(self, node: Node) -> Place: ...

    def packed(self, matrix: Node, rows: int, columns: int) -> tuple[Place, Integer]:
        """The matrix as `matvec` reads it, and the height of its bands."""


class Body:
    """`known` places the leaves and whatever else is computed already. New arrays go to `room`.

    Single elements live in `vec` variables, repeated in every lane.
    """

    def __init__(
        self,
        target: CodeTarget,
        names: Names,
        known: Mapping[Node, Place],
        room: Temporaries | Region,
        weights: WeightStore | None = None,
    ) -> None:
        self.target, self.names, self.weights, self._room = target, names, weights, room
        self.locals = Identifiers()
        self.statements: list[Statement] = []
        self.places = dict(known)
        self.variables: dict[Node, Expression] = {}

    def inner(self, target: CodeTarget, known: Mapping[Node, Place]) -> Body:
        """For the inside of a loop, whose values do not outlast it."""
        inner = copy(self)
        inner.target, inner.statements = target, []
        inner.places, inner.variables = {**self.places, **known}, dict(self.variables)
        return inner

    def add(self, *statements: Statement) -> None:
        self.statements += statements

    def take(self) -> list[Statement]:
        """The statements since the last call."""
        taken, self.statements = self.statements, []
        return taken

    def has(self, node: Node) -> bool:
        literal = node.op is Op.CONSTANT and node.size == 1
        return (
            literal
            or node in self.places
            or node in self.variables
            or bool(self.weights and not node.varying)
        )

    def place(self, node: Node) -> Place:
        if self.weights and not node.varying:
            return self.weights.place(node)
        if node not in self.places:
            assert self.has(node), f"{node} has not been computed"
            value, place = self.element(node), self.allocate(node)
            self.add(place.put(0, value))
            self.places[node] = place
        return self.places[node]

    def element(self, node: Node, position: Integer = 0) -> Expression:
        if node.op is Op.CONSTANT:
            return self.literal(node.value)
        return self.variables.get(node) or self.place(node).get(position)

    def vector(self, node: Node, position: Integer = ELEMENT, phase: int | None = 0) -> Expression:
        """`phase` is `position` modulo the lanes, or None if that varies."""
        if node.size == 1 or node.op is Op.CONSTANT or self.target.wide:
            return self.element(node, position if node.size > 1 else 0)
        return self.place(node).load(position, phase)

    def literal(self, value: float) -> Expression:
        return tree.splat(tree.Literal(Type.REAL, value, self.target.dtype))

    def array(self, name: str, size: int) -> Place:
        """A temporary of exactly this name."""
        assert isinstance(self._room, Temporaries)
        self.add(self._room.declare(tree.pointer(name), size, self.target.wide))
        return Place(tree.pointer(name), self.target.wide)

    def allocate(self, node: Node) -> Place:
        if isinstance(self._room, Region):
            return self._room.array(self.names.stem(node), "prepared", node.size)
        return self.array(self.locals.fresh(self.names.stem(node), "k"), node.size)

    def result(self, node: Node, place: Place | None = None) -> Place:
        """The place of `node`, which the caller fills: by default a new one."""
        place = place or self.allocate(node)
        stalls = node.varying and self.target.would_stall(node.size)
        self.places[node] = replace(place, recent=place.offset + node.size if stalls else 0)
        return self.places[node]

    def variable(self, node: Node, value: Expression, mutable: bool = False) -> Expression:
        """Declares the single element `node`."""
        symbol = tree.Symbol(
            Type.VEC, self.locals.fresh(self.names.stem(node), "k" if node.varying else "value")
        )
        self.add(tree.Declaration(symbol, value, mutable))
        self.variables[node] = symbol
        return symbol

    def loop(self, size: int, body: Sequence[Statement]) -> Statement:
        """A loop of `i` over a signal, one vector at a time."""
        pragma = "UNROLL" * self.target.is_short(size)
        return tree.Loop(ELEMENT, size, body, stride=1 if self.target.wide else LANES, pragma=pragma)

    def masked(self, value: Expression, size: int) -> Expression:
        """Inside `loop`, `value` with zeros in the lanes past the signal's end."""
        if self.target.wide or size % MOST_LANES == 0:
            return value
        return tree.call("v_within", value, size - ELEMENT, returns=Type.VEC)
