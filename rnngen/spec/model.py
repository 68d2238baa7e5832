"""A checked spec: sizes are numbers, every expression has a shape, and no shorthand is left.

The compiler and the oracle both start from here.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

Shape = tuple[int, ...]

# A name that can stand for files and prefix C symbols.
NAME_PATTERN = r"[A-Za-z][A-Za-z0-9_]{0,63}"


@dataclass(frozen=True, eq=False)
class Expr:
    """A value of at most two dimensions. Operands may be shared, so walk them by identity."""

    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Number(Expr):
    """`value` in every element."""

    value: float


@dataclass(frozen=True, eq=False)
class Name(Expr):
    """A parameter, or this step's value of an input or an equation."""

    name: str


@dataclass(frozen=True, eq=False)
class Taps(Expr):
    """x_1(k-first)..x_1(k-last), x_2(k-first).. of an input or an equation; 0 <= first <= last, 1 <= last."""

    name: str
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class Target(Expr):
    """This step's target for an output. Where it is missing, the output itself stands in."""

    name: str


@dataclass(frozen=True, eq=False)
class Call(Expr):
    """One of the primitives, with NumPy's broadcasting."""

    function: str
    operands: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Product(Expr):
    """NumPy's `left @ right`, of vectors and matrices."""

    left: Expr
    right: Expr


@dataclass(frozen=True, eq=False)
class Transpose(Expr):
    operand: Expr


@dataclass(frozen=True, eq=False)
class Select(Expr):
    """The elements that one range per axis picks, row by row, laid out as `shape`."""

    operand: Expr
    ranges: tuple[range, ...]


@dataclass(frozen=True, eq=False)
class Reshape(Expr):
    operand: Expr


@dataclass(frozen=True, eq=False)
class Concat(Expr):
    """The operands' elements, row by row, one operand after another, laid out as `shape`."""

    operands: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Sum(Expr):
    """The sum of all elements, or along one axis of a matrix."""

    operand: Expr
    axis: int | None


@dataclass(frozen=True)
class Parameter:
    """Element i starts at `center[i] + spread * uniform(-1, 1)`, within its bounds; one center serves all.

    Staged training holds the parameter at its initial value until stage number `stage`.
    """

    name: str
    shape: Shape
    center: tuple[float, ...]
    spread: float
    lower: float = -math.inf
    upper: float = math.inf
    fixed: bool = False
    stage: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Equation:
    """`name` is the spec's own, or one that no identifier can equal, such as `x(k+1)` or `target(y)`."""

    name: str
    value: Expr
    text: str


@dataclass(frozen=True)
class Memory:
    """The last `depth` values of an input or an equation. `label` is what the user calls it."""

    name: str
    label: str
    size: int
    depth: int

    @property
    def n_state(self) -> int:
        """Its share of the flat state."""
        return self.size * self.depth


@dataclass(frozen=True)
class Spec:
    """An architecture at fixed sizes.

    `equations` are ordered so that each needs only earlier ones at the same step. Each output is an
    equation of shape (n,). The flat state is `memories` in order, each oldest value first.

    `losses` replaces 1/2 (y - target)^2 for the outputs that it names. A term of its output's shape is
    weighted element by element; any other is summed and takes the least of that output's weights.
    A missing target has weight zero.

    In a `physical` spec, signals and parameters are in physical units, which scaling must leave alone.

    `delays` has each input column's dead time. The equations hold them already, and their memories come last.

    `notes` point at what is legal, but likely not what the author meant.
    """

    name: str
    description: str
    source: str
    sizes: Mapping[str, int]
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    parameters: tuple[Parameter, ...]
    equations: tuple[Equation, ...]
    memories: tuple[Memory, ...]
    losses: Mapping[str, Expr]
    sample_time: float | None = None
    physical: bool = False
    notes: tuple[str, ...] = ()
    delays: tuple[int, ...] = ()

    @cached_property
    def n_inputs(self) -> int:
        return sum(self.inputs.values())

    @cached_property
    def n_outputs(self) -> int:
        return sum(self.outputs.values())

    @cached_property
    def n_weights(self) -> int:
        return sum(parameter.size for parameter in self.parameters)

    @cached_property
    def n_free(self) -> int:
        """The weights that are not fixed."""
        return sum(parameter.size for parameter in self.parameters if not parameter.fixed)

    @cached_property
    def n_state(self) -> int:
        return sum(memory.n_state for memory in self.memories)

    @cached_property
    def n_undelayed_state(self) -> int:
        """The part of the flat state that comes before the dead times' delay lines."""
        return self.n_state - sum(self.delays)

    def state_offset(self, name: str, lag: int) -> int:
        """Where a memory's value of `lag` steps ago starts in the flat state."""
        end, size = self._memory_ends[name]
        return end - lag * size

    @cached_property
    def _memory_ends(self) -> dict[str, tuple[int, int]]:
        ends = accumulate(memory.n_state for memory in self.memories)
        return {memory.name: (end, memory.size) for memory, end in zip(self.memories, ends, strict=True)}
