"""The typed tree of C that the back end builds, and that printer.py turns into text.

Its constructors simplify as they go: offsets add up, and a value is never wrapped only to be unwrapped.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum


class Type(Enum):
    VOID = "void"
    INT = "int"
    INDEX = "ptrdiff_t"
    REAL = "real"
    VEC = "vec"
    POINTER = "real *"
    CONST_POINTER = "const real *"

    @property
    def is_pointer(self) -> bool:
        return self in (Type.POINTER, Type.CONST_POINTER)


@dataclass(frozen=True)
class Expression:
    """Python's +, - and * work on integers and pointers. Arithmetic on reals is an `Operation`."""

    type: Type

    def __add__(self, other: Integer) -> Expression:
        return _combined((self, 1), (other, 1))

    def __radd__(self, other: int) -> Expression:
        return self + other

    def __sub__(self, other: Integer) -> Expression:
        return _combined((self, 1), (other, -1))

    def __rsub__(self, other: int) -> Expression:
        return _combined((other, 1), (self, -1))

    def __mul__(self, other: Integer) -> Expression:
        for a, b in ((self, number_in(other)), (other, number_in(self))):
            if b is not None:
                return _combined((a, b))
        return Operation(self.type, "*", (self, other))

    def __rmul__(self, other: int) -> Expression:
        return self * other


Integer = Expression | int


@dataclass(frozen=True)
class Symbol(Expression):
    """A variable, a constant or a macro. `through` names a variable that the macro reads."""

    name: str
    through: str = ""


@dataclass(frozen=True)
class Literal(Expression):
    value: float
    dtype: str


@dataclass(frozen=True)
class Affine(Expression):
    """The sum of each term times its factor, and a constant. If it is an address, its pointer comes first."""

    terms: tuple[tuple[Expression, int], ...]
    constant: int


@dataclass(frozen=True)
class Operation(Expression):
    """One of C's operators, with "?" for the conditional and "[]" for an element."""

    operator: str
    operands: tuple[Integer, ...]


@dataclass(frozen=True)
class FunctionCall(Expression):
    name: str
    operands: tuple[Integer, ...]
    through: str = ""


@dataclass(frozen=True)
class Declaration:
    symbol: Symbol
    value: Integer
    mutable: bool = False


@dataclass(frozen=True)
class Initializer:
    """An array of reals that starts with these values, and goes on with zeros."""

    array: Symbol
    extent: Integer
    values: Sequence[Expression]


@dataclass(frozen=True)
class Assignment:
    target: Expression
    value: Integer
    operator: str = "="


@dataclass(frozen=True)
class Loop:
    """`index` runs from `start` to below `stop`, or down over the same values. `pragma` names a macro."""

    index: Symbol
    stop: Integer
    body: Sequence[Statement] = ()
    start: Integer = 0
    stride: Integer = 1
    pragma: str = ""
    backwards: bool = False


@dataclass(frozen=True)
class Comment:
    text: str


@dataclass(frozen=True)
class ConstantArray:
    """Each of `rows` starts a line. `count` leaves out the padding, which a one-lane target does not have."""

    name: str
    rows: Sequence[Sequence[str]]
    count: int
    extent: Integer | None = None
    element: Type = Type.REAL
    about: str = ""
    aligned: bool = False


Statement = Declaration | Initializer | Assignment | FunctionCall | Loop | Comment | ConstantArray


class CFunction:
    """A private function, with those of the `offered` parameters that its body uses."""

    def __init__(
        self, name: str, offered: Iterable[Symbol], body: Sequence[Statement], inline: bool = False
    ) -> None:
        used = names_in(body)
        self.name, self.body, self.inline = name, body, inline
        self.parameters = [parameter for parameter in offered if parameter.name in used]

    def call(self, **arguments: Integer) -> FunctionCall:
        """A parameter with no argument gets the caller's variable of the same name."""
        return call(self.name, *(arguments.get(parameter.name, parameter) for parameter in self.parameters))


LANES, NULL, REAL_BYTES = (
    Symbol(Type.INT, "LANES"),
    Symbol(Type.POINTER, "NULL"),
    Symbol(Type.INT, "sizeof(real)"),
)
# The loop variables: over a signal's elements, and over a block's steps.
ELEMENT, STEP, STEPS = Symbol(Type.INT, "i"), Symbol(Type.INDEX, "k"), Symbol(Type.INDEX, "steps")


def pointer(name: str, writable: bool = True) -> Symbol:
    return Symbol(Type.POINTER if writable else Type.CONST_POINTER, name)


def call(name: str, *operands: Integer, returns: Type = Type.VOID) -> FunctionCall:
    return FunctionCall(returns, name, operands)


def element_at(address: Expression) -> Expression:
    assert address.type.is_pointer
    base = address.terms[0][0] if isinstance(address, Affine) else address
    return Operation(Type.REAL, "[]", (base, address - base))


def splat(value: Expression) -> Expression:
    assert value.type is Type.REAL
    return call("v_splat", value, returns=Type.VEC)


def first_lane(value: Expression) -> Expression:
    assert value.type is Type.VEC
    if (
        isinstance(value, FunctionCall)
        and value.name == "v_splat"
        and isinstance(value.operands[0], Expression)
    ):
        return value.operands[0]
    return call("v_first", value, returns=Type.REAL)


def load(address: Expression) -> Expression:
    assert address.type.is_pointer
    return call("v_load", address, returns=Type.VEC)


def store(address: Expression, value: Expression) -> Statement:
    assert address.type is Type.POINTER and value.type is Type.VEC
    return call("v_store", address, value)


def arithmetic(operator: str, *operands: Expression) -> Expression:
    assert {operand.type for operand in operands} == {Type.VEC}
    return Operation(Type.VEC, operator, operands)


def conditional(left: Integer, comparison: str, right: Integer, yes: Integer, no: Integer) -> Expression:
    return Operation(Type.INDEX, "?", (Operation(Type.INT, comparison, (left, right)), yes, no))


def number_in(value: Integer) -> int | None:
    """The value of an integer that is known here."""
    if isinstance(value, int):
        return value
    return value.constant if isinstance(value, Affine) and not value.terms else None


def names_in(tree: object) -> set[str]:
    """The variables and functions that a tree, or a list of trees, mentions."""
    names, pending = set(), [tree]
    while pending:
        part = pending.pop()
        if isinstance(part, Symbol | FunctionCall):
            names |= {part.name, part.through}
        if isinstance(part, list | tuple):
            pending += part
        elif isinstance(part, Expression | Declaration | Initializer | Assignment | Loop):
            pending += vars(part).values()
    return names


def _combined(*parts: tuple[Integer, int]) -> Expression:
    factors: dict[Expression, int] = {}
    constant = 0
    for part, scale in parts:
        if isinstance(part, int):
            constant += scale * part
            continue
        assert part.type not in (Type.REAL, Type.VEC)
        terms, own = (part.terms, part.constant) if isinstance(part, Affine) else (((part, 1),), 0)
        constant += scale * own
        for term, factor in terms:
            factors[term] = factors.get(term, 0) + scale * factor
    kept = sorted(((t, f) for t, f in factors.items() if f), key=lambda pair: not pair[0].type.is_pointer)
    if len(kept) == 1 and kept[0][1] == 1 and not constant:
        return kept[0][0]
    return Affine(kept[0][0].type if kept else Type.INT, tuple(kept), constant)
