"""Formulas: expressions over column vectors and matrices, as a person writes them.

A formula's `kind` is one of ROLES for a symbol, "number", an operator of the notations, or a function.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from rnngen.ir.index import Index

# Rows and columns. A vector is a column.
Shape = tuple[int, int]

ROLES = (
    *("value", "target", "scale", "error", "direction", "tangent"),
    *("adjoint", "curvature", "gauss", "gradient", "hvp", "gnvp"),
)


@dataclass(frozen=True)
class Formula:
    kind: str
    args: tuple[Formula, ...] = ()
    text: str = ""  # a symbol's name or a number's digits
    step: int | None = None  # a symbol's time, counted from k; None if it holds for all steps

    def later(self, steps: int) -> Formula:
        if self.step is not None:
            return replace(self, step=self.step + steps)
        # A sum over all steps has a k of its own.
        return self if self.kind == "total" else replace(self, args=tuple(a.later(steps) for a in self.args))

    def kinds(self) -> Iterator[str]:
        yield self.kind
        for arg in self.args:
            yield from arg.kinds()


def number(value: float) -> Formula:
    return Formula("number", text=repr(float(value)).removesuffix(".0"))


def form(kind: str, *args: Formula | int) -> Formula:
    return Formula(kind, tuple(arg if isinstance(arg, Formula) else number(arg) for arg in args))


def added(terms: list[Formula]) -> Formula:
    if len(terms) == 2 and terms[1].kind == "neg":
        return form("sub", terms[0], terms[1].args[0])
    return terms[0] if len(terms) == 1 else form("add", *terms)


def multiplied(left: Formula, right: Formula) -> Formula:
    """The element-wise product, with its sign and number in front."""
    for columns, rows in ((left, transposed(right)), (right, transposed(left))):
        if _repeats_column(columns) and _repeats_column(rows):
            return form("product", columns.args[0], transposed(rows.args[0]))
    if right.kind == "neg":
        return form("neg", multiplied(left, right.args[0]))
    if right.kind == "mul" and right.args[0].kind == "number" != left.kind:
        return form("mul", right.args[0], form("mul", left, right.args[1]))
    return form("neg", multiplied(left.args[0], right)) if left.kind == "neg" else form("mul", left, right)


def _repeats_column(formula: Formula) -> bool:
    """Whether it is x ones(1, n)."""
    return (
        formula.kind == "product" and formula.args[1].kind == "ones" and formula.args[1].args[0] == number(1)
    )


def transposed(formula: Formula) -> Formula:
    return formula.args[0] if formula.kind == "transpose" else form("transpose", formula)


def dimensions(shape: Shape) -> tuple[int, ...]:
    return shape[:1] if shape[1] == 1 else shape


def fitted(formula: Formula, own: Shape, shape: Shape) -> Formula:
    """The same elements, row by row, in another shape."""
    if own == shape:
        return formula
    if 1 in own and 1 in shape:
        return transposed(formula)
    return form("reshape", formula, *dimensions(shape))


def filled(value: float, shape: Shape) -> Formula:
    if shape == (1, 1):
        return number(value)
    block = form("ones" if value else "zeros", *dimensions(shape))
    return block if value in (0, 1) else form("mul", number(value), block)


def positions(index: Index) -> Formula:
    """A slice, nested loops or, failing those, a list."""
    axes = index.axes
    if axes is None:
        return form("list", *index.positions.tolist())
    if not axes:
        return number(index.start)
    (count, stride), start = axes[0], index.start
    if len(axes) == 1 and stride > 0:
        end = start + (count - 1) * stride + 1
        return form("slice", start, end) if stride == 1 else form("stride", start, end, stride)
    return reduce(lambda outer, axis: form("loop", outer, *axis), axes, number(start))


def block_of(wanted: NDArray[np.int32], shape: Shape) -> tuple[Index, Index] | None:
    """The rows and the columns of a matrix of `shape` whose crossings are the 2-D flat positions `wanted`."""
    rows, columns = wanted[:, 0] // shape[1], wanted[0] % shape[1]
    return (Index(rows), Index(columns)) if (wanted == rows[:, None] * shape[1] + columns).all() else None


def picked(formula: Formula, shape: Shape, rows: Index, columns: Index) -> Formula:
    picks = [
        form("all") if len(index) == length and index.contiguous else positions(index)
        for index, length in zip((rows, columns), shape, strict=True)
    ]
    if all(pick.kind == "all" for pick in picks):
        return formula
    if shape[1] == 1:
        column = formula if picks[0].kind == "all" else form("elements", formula, picks[0])
        return column if len(columns) == 1 else form("product", column, filled(1, (1, len(columns))))
    return form("block", formula, *picks)
