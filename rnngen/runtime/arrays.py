"""Turns what a caller passes as numbers into arrays that C can read, or an error that names the cause."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnngen.errors import DataError, OptionError

Array = NDArray[Any]


def real_type(dtype: object) -> np.dtype[Any]:
    dtype = np.float64 if dtype is float else dtype
    for known in (np.float64, np.float32):
        if dtype is known or (isinstance(dtype, str | np.dtype) and str(dtype) == known.__name__):
            return np.dtype(known)
    raise OptionError(f"dtype must be 'float64' or 'float32', not {dtype!r}")


@contextmanager
def memory_for(purpose: str) -> Iterator[None]:
    """Turns a refused allocation into an error that says what it was for. Also a decorator."""
    try:
        yield
    except MemoryError as error:
        raise no_memory(purpose, error) from error


def no_memory(purpose: str, error: MemoryError) -> DataError:
    return DataError(f"not enough memory for {purpose}. {error}".strip())


def reals(values: object, dtype: np.dtype[Any], name: str) -> Array:
    """An aligned, C-contiguous array of `dtype`, which may be the caller's own. Masked entries become NaN."""
    if type(values) is np.ndarray and values.dtype == dtype and values.flags.carray:
        return values
    if isinstance(values, float) and not abs(values) > 1e38:
        return np.array(values, dtype)
    try:
        array = _numbers(values)
        if array.dtype == dtype and array.flags.aligned:
            return np.asarray(array, order="C")
        with np.errstate(over="ignore"):
            return array.astype(dtype, order="C")
    except MemoryError as error:
        raise no_memory(name, error) from error
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise DataError(f"{name} must be an array of real numbers: {error}") from error


def _numbers(values: Any) -> Array:
    if values is None:
        raise TypeError("it is None")
    if getattr(values, "requires_grad", False):
        values = values.detach()
    array = np.asarray(values)
    if array.dtype.kind not in "biufO":
        raise TypeError(f"it is of type {array.dtype}")
    if array.dtype.kind == "O":
        # NumPy would parse text, and drop an imaginary part.
        for kind in set(map(type, array.flat)):
            if issubclass(kind, str | bytes | complex | np.complexfloating):
                raise TypeError(f"it holds a {kind.__name__}")
        if hasattr(values, "isna"):
            return np.where(values.isna(), np.nan, array)
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        return np.where(values.mask, np.nan, array)
    return array


def vector_bytes(values: object, size: int, dtype: np.dtype[Any], name: str) -> bytes:
    """A snapshot of a flat vector, which is also the key to compare it by."""
    array = values if type(values) is np.ndarray and values.dtype == dtype else reals(values, dtype, name)
    if array.shape != (size,):
        raise DataError(f"{name} must be a flat vector of {size} numbers, but its shape is {array.shape}")
    return array.tobytes()


@dataclass(slots=True)
class Sequences:
    """One sequence, a batch or a list, as rows end to end."""

    rows: Array
    lengths: list[int]
    form: str  # "one", "batch" or "list"
    steps: int = 0  # of a batch, which may have no sequences to tell it

    def like(self, rows: Array) -> Any:
        """Other rows, in the form that the caller gave."""
        if self.form == "one":
            return rows
        if self.form == "batch":
            return rows.reshape(len(self.lengths), self.steps, rows.shape[1])
        return [rows[start:end] for start, end in pairwise(accumulate(self.lengths, initial=0))]

    def require(self, allowed: Array, name: str, rule: str) -> None:
        if not allowed.all():
            row, column = np.argwhere(~allowed)[0]
            ends = np.cumsum(self.lengths)
            number = int(np.searchsorted(ends, row, side="right"))
            step = row - ends[number] + self.lengths[number]
            where = f"step {step}, column {column}" + ("" if self.form == "one" else f" of sequence {number}")
            raise DataError(f"{name} is {self.rows[row, column]} at {where}: {rule}")

    def require_inputs(self) -> None:
        self.require(np.isfinite(self.rows), "u", f"inputs must be finite in {self.rows.dtype}")

    def require_targets(self) -> None:
        rule = f"a target must be finite in {self.rows.dtype}, or NaN if it is missing"
        self.require(~np.isinf(self.rows), "y", rule)

    def require_lengths_of(self, other: Sequences, name: str, other_name: str) -> None:
        if len(self.lengths) != len(other.lengths):
            raise DataError(
                f"{name} has {len(self.lengths)} sequences, but {other_name} has {len(other.lengths)}"
            )
        for number, (own, others) in enumerate(zip(self.lengths, other.lengths, strict=True)):
            if own != others:
                where = "" if self.form == "one" else f" in sequence {number}"
                raise DataError(f"{name} has {own} steps{where}, but {other_name} has {others}")


def sequences(values: object, width: int, dtype: np.dtype[Any], name: str) -> Sequences:
    if type(values) is np.ndarray and values.dtype == object and values.ndim == 1:
        values = list(values)
    if isinstance(values, list | tuple) and _lists_sequences(values, width):
        parts = [
            _rows(reals(part, dtype, f"{name}[{i}]"), width, f"{name}[{i}]") for i, part in enumerate(values)
        ]
        return Sequences(
            np.concatenate([np.empty((0, width), dtype), *parts]), [len(part) for part in parts], "list"
        )
    array = reals(values, dtype, name)
    if array.ndim == 3 and array.shape[2] == width:
        count, steps, _ = array.shape
        return Sequences(array.reshape(count * steps, width), [steps] * count, "batch", steps)
    rows = _rows(array, width, name)
    return Sequences(rows, [len(rows)], "one")


def _lists_sequences(values: list[Any] | tuple[Any, ...], width: int) -> bool:
    """As opposed to the rows of one sequence."""
    if not values:
        return True
    first = values[0]
    if not isinstance(first, list | tuple) and not getattr(first, "ndim", 0):
        return False
    if getattr(first, "ndim", 1) > 1 or (len(first) > 0 and _is_row(next(iter(first)))):
        return True
    # Flat members are rows if they are as long as rows. Otherwise they can be one signal's sequences.
    return (width == 1 or not len(first)) and any(_is_row(part) and len(part) != width for part in values)


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _rows(array: Array, width: int, name: str) -> Array:
    if array.ndim == 2 and array.shape[1] == width:
        return array
    if array.ndim == 1 and (width == 1 or not len(array)):
        return array.reshape(len(array), width)
    hint = "; it seems to be transposed" if array.ndim > 1 and array.shape[-2] == width else ""
    raise DataError(
        f"{name} must have shape (steps, {width}) or (batch, steps, {width}), not {array.shape}{hint}"
    )


def states(values: object, count: int, size: int, dtype: np.dtype[Any]) -> Array:
    """A fresh (count, size) array, from a state for each sequence or one for all."""
    if values is None:
        return np.zeros((count, size), dtype)
    array = reals(values, dtype, "state")
    if array.shape not in ((size,), (count, size)):
        raise DataError(f"state must have shape ({size},) or ({count}, {size}), not {array.shape}")
    fresh = np.empty((count, size), dtype)
    fresh[:] = array
    return fresh


def finite_states(values: object, count: int, size: int, dtype: np.dtype[Any]) -> Array:
    fresh = states(values, count, size, dtype)
    if not np.isfinite(fresh).all():
        raise DataError(f"state must be finite in {dtype}")
    return fresh
