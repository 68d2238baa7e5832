"""Builds expressions, checking their shapes and doing any arithmetic on plain numbers at once.

A value with no elements is always a `Number`, and is never the operand of anything.
"""

import builtins
import math
import operator
from collections.abc import Sequence

from rnngen.spec import limits
from rnngen.spec.mistakes import Mistake, describe
from rnngen.spec.model import Call, Concat, Expr, Number, Product, Reshape, Select, Shape, Sum, Transpose
from rnngen.spec.primitives import PRIMITIVES


def number(value: float) -> Number:
    if not abs(value) <= 1.7976931348623157e308:
        raise Mistake("a number is too large, or not finite.")
    return Number((), float(value))


def real(value: object, what: str) -> float:
    if not isinstance(value, Number) or value.shape:
        raise Mistake(f"{what} must be a number, made of sizes and constants alone.")
    return value.value


def integer(value: object, what: str) -> int:
    amount = real(value, what)
    if abs(amount) > 2**53:
        raise Mistake(f"{what} is {amount:g}, which is over every limit.")
    if not amount.is_integer():
        raise Mistake(f"{what} must be a whole number, not {amount:g}. `//` divides and rounds down.")
    return int(amount)


def count(value: object, what: str) -> int:
    amount = integer(value, what)
    if amount < 0:
        raise Mistake(f"{what} is {amount}, but cannot be negative.")
    return amount


def checked(shape: Shape) -> Shape:
    if len(shape) > 2:
        raise Mistake("a value has at most two dimensions.")
    limits.within(max((math.prod(shape), *shape)), limits.ELEMENTS, "the number of elements in one value")
    return shape


def call(function: str, *operands: Expr) -> Expr:
    shape = _common_shape(operands)
    if 0 in shape:
        return Number(shape, 0.0)
    numbers = [operand.value for operand in operands if isinstance(operand, Number)]
    if len(numbers) == len(operands):
        try:
            return Number(shape, number(_on_numbers(function, numbers)).value)
        except ZeroDivisionError:
            raise Mistake("division by zero.") from None
        except (OverflowError, ValueError):
            raise Mistake("the result is too large, or not a real number.") from None
    if function in ("floordiv", "mod"):
        raise Mistake("`//` and `%` work on sizes and constants only.")
    if function == "add" and numbers == [0]:
        # What is left of `B @ u` when there is no input.
        other = operands[isinstance(operands[0], Number)]
        if other.shape == shape:
            return other
    return Call(shape, function, operands)


def _on_numbers(function: str, numbers: Sequence[float]) -> float:
    if function.startswith("if_"):
        return numbers[2 if getattr(operator, function[3:])(*numbers[:2]) else 3]
    # Python's own functions do not vary with the processor's vector instructions, as NumPy's do.
    name = "truediv" if function == "div" else function
    for module in (math, operator, builtins):
        if hasattr(module, name):
            return float(getattr(module, name)(*numbers))
    import numpy as np

    with np.errstate(all="ignore"):
        return float(PRIMITIVES[function].value(np, *numbers))


def _common_shape(operands: Sequence[Expr]) -> Shape:
    shape = operands[0].shape
    for other in (operand.shape for operand in operands[1:]):
        if other == shape or not other:
            continue
        rank = max(len(shape), len(other))
        pairs = list(zip((1, 1, *shape)[-rank:], (1, 1, *other)[-rank:], strict=True))
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            raise Mistake(
                f"shape mismatch: cannot combine {describe(shape)} with {describe(other)} "
                "element by element. "
                + (
                    "The matrix product is `@`."
                    if rank == 2
                    else "The sizes must be equal, or one must be 1."
                )
            )
        shape = checked(tuple(b if a == 1 else a for a, b in pairs))
    return shape


def as_vector(value: Expr) -> Expr:
    """Signals are vectors, so a scalar also serves as a vector of one element."""
    return value if value.shape else reshape(value, (1,))


def product(left: Expr, right: Expr) -> Expr:
    a, b = as_vector(left), as_vector(right)
    if a.shape[-1] != b.shape[0]:
        fix = "The inner sizes must be equal"
        if len(a.shape) == 2:
            fix = f"The left side needs {b.shape[0]} columns, not {a.shape[1]}"
        raise Mistake(
            f"shape mismatch: cannot multiply {describe(left.shape)} by {describe(right.shape)}. "
            f"{fix}; `*` multiplies element by element."
        )
    shape = checked(a.shape[:-1] + b.shape[1:])
    return Product(shape, a, b) if a.size and b.size else Number(shape, 0.0)


def transpose(value: Expr) -> Expr:
    if len(value.shape) < 2:
        return value
    shape = value.shape[::-1]
    return Number(shape, value.value) if isinstance(value, Number) else Transpose(shape, value)


def reshape(value: Expr, shape: Shape) -> Expr:
    if math.prod(checked(shape)) != value.size:
        raise Mistake(f"shape mismatch: cannot reshape {describe(value.shape)} into {describe(shape)}.")
    if shape == value.shape:
        return value
    return Number(shape, value.value) if isinstance(value, Number) else Reshape(shape, value)


def select(indices: Sequence[int | slice], value: Expr) -> Expr:
    value = as_vector(value)
    if len(indices) > len(value.shape):
        raise Mistake(f"too many indices for {describe(value.shape)}.")
    indices = [*indices, slice(None)][: len(value.shape)]
    if not indices:
        raise Mistake("the index is empty.")
    ranges = tuple(_picked(index, length) for index, length in zip(indices, value.shape, strict=False))
    shape = tuple(
        len(picks) for picks, index in zip(ranges, indices, strict=True) if isinstance(index, slice)
    )
    if isinstance(value, Number) or 0 in shape:
        return Number(shape, value.value if isinstance(value, Number) else 0.0)
    if ranges == tuple(map(range, value.shape)):
        return reshape(value, shape)
    return Select(shape, value, ranges)


def _picked(index: int | slice, length: int) -> range:
    if isinstance(index, int):
        if not -length <= index < length:
            raise Mistake(f"index {index} is out of range for size {length}. Indices start at 0.")
        return range(index % length, index % length + 1)
    if index.step == 0:
        raise Mistake("a slice's step cannot be 0.")
    for bound in (index.start, index.stop):
        if bound is not None and abs(bound) > length:
            raise Mistake(f"slice bound {bound} is out of range for size {length}.")
    return range(length)[index]


def concat(*pieces: Expr) -> Expr:
    for piece in pieces:
        if len(piece.shape) == 2:
            raise Mistake(
                f"concat joins scalars and vectors, not {describe(piece.shape)}. "
                "Flatten it by reshape(M, -1)."
            )
    return join((sum(piece.size for piece in pieces),), pieces)


def join(shape: Shape, pieces: Sequence[Expr]) -> Expr:
    filled = tuple(piece for piece in pieces if piece.size)
    if len(filled) > 1:
        return Concat(checked(shape), filled)
    return reshape(filled[0], shape) if filled else Number(checked(shape), 0.0)


def total(value: Expr, axis: int | None = None) -> Expr:
    if axis is not None:
        rank = max(len(value.shape), 1)
        if not -rank <= axis < rank:
            raise Mistake(f"{describe(value.shape)} has no axis {axis}. Axes start at 0.")
        axis = axis % 2 if rank == 2 else None
    shape = () if axis is None else (value.shape[1 - axis],)
    if not value.size:
        return Number(shape, 0.0)
    return Sum(shape, value, axis) if value.shape else value


def add_all(*terms: Expr) -> Expr:
    """Adds in pairs, so that a long sum stays shallow."""
    if len(terms) < 2:
        return terms[0] if terms else number(0)
    half = (len(terms) + 1) // 2
    return call("add", add_all(*terms[:half]), add_all(*terms[half:]))
