"""Checks of numeric and named options, with errors that name the option."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from rnngen.errors import OptionError
from rnngen.optim.objective import Array


def real(value: object) -> float:
    """NaN for anything that is no real number within the range of a float."""
    try:
        return float(value) if isinstance(value, Real) else math.nan
    except OverflowError:
        return math.nan


def number(name: str, value: object, *, zero: bool = False, below: float | None = math.inf) -> float:
    """A positive number, or zero if that is allowed. With `below=None` it may be infinite."""
    given = real(value)
    if (given > 0 or (zero and given == 0)) and (below is None or given < below):
        return given
    limit = "" if below in (None, math.inf) else f" and below {below:g}"
    raise OptionError(f"{name} must be a number {'of at least' if zero else 'above'} 0{limit}, not {value!r}")


def count(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    if not (isinstance(value, Integral) and int(value) >= least):
        raise OptionError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise OptionError(f"{name} may be at most {most:,}, not {value!r}")
    return int(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise OptionError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")


def numbers(name: str, value: ArrayLike) -> Array:
    """A float64 copy of a number or a flat vector."""
    try:
        if value is None or np.iscomplexobj(value):
            raise TypeError(f"it is {'None' if value is None else 'complex'}")
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise OptionError(f"{name} must hold numbers: {error}") from error
    if array.ndim > 1:
        raise OptionError(f"{name} must be flat, but has shape {array.shape}")
    if np.isnan(array).any():
        raise OptionError(f"{name} holds NaN, first at entry {np.isnan(array).argmax()}")
    return array


def per_entry(name: str, value: ArrayLike, size: int) -> Array:
    """One number for each entry of w, from that many or from one for all."""
    array = numbers(name, value)
    if array.ndim and array.size != size:
        raise OptionError(f"{name} has {array.size} entries, but w has {size}")
    return np.full(size, array)
