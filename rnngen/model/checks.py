"""Checks what a `Model` is made from, and gives read-only copies."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnngen.errors import DataError, OptionError
from rnngen.labels import placeholders
from rnngen.runtime import arrays
from rnngen.runtime.arrays import Array
from rnngen.spec.model import Spec
from rnngen.system import FLOAT64, Disturbance, Scaling, StatePrior


def finite(values: ArrayLike, shape: tuple[int, ...], name: str, dtype: np.dtype[Any] = FLOAT64) -> Array:
    array = arrays.reals(values, dtype, name).copy()
    if array.shape != shape:
        raise DataError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise DataError(f"{name} must be finite")
    array.flags.writeable = False
    return array


def scaling(scaling: Scaling | None, width: int, role: str) -> Scaling:
    scaling = Scaling.identity(width) if scaling is None else scaling
    if not isinstance(scaling, Scaling):
        raise OptionError(f"{role} scaling must be a rnngen.model.Scaling, not {type(scaling).__name__}")
    scale = finite(scaling.scale, (width,), f"{role} scale")
    if not scale.all():
        raise DataError(f"{role} scale must not be zero")
    return Scaling(finite(scaling.offset, (width,), f"{role} offset"), scale)


def disturbance(given: Disturbance, width: int) -> Disturbance:
    if not isinstance(given, Disturbance):
        raise OptionError(f"disturbance must be a rnngen.model.Disturbance, not {type(given).__name__}")
    pole, gain, innovation = (
        finite(values, (width,), f"the disturbance's {name}") for name, values in vars(given).items()
    )
    if ((pole < 0) | (pole > 1)).any():
        raise DataError("the disturbance's pole must be from 0 to 1")
    if (innovation < 0).any():
        raise DataError("the disturbance's innovation must not be negative")
    return Disturbance(pole, gain, innovation)


def input_range(given: ArrayLike, width: int) -> Array:
    ends = finite(given, (2, width), "input_range")
    if (ends[0] > ends[1]).any():
        raise DataError("input_range must hold each input's least value in its first row, and then its most")
    return ends


def names(names: Sequence[str] | None, width: int, letter: str) -> tuple[str, ...]:
    if names is None:
        return placeholders(letter, width)
    if (
        isinstance(names, str)
        or not isinstance(names, Collection)
        or len(names) != width
        or not all(isinstance(name, str) for name in names)
    ):
        raise DataError(f"{letter} needs a list of {width} column names")
    return names if isinstance(names, tuple) else tuple(names)


def prior(given: StatePrior, spec: Spec) -> StatePrior:
    """Its states may come with their dead times' lines, which are dropped."""
    states = arrays.reals(given.states, FLOAT64, "the prior's states")
    if states.shape[1:] == (spec.n_state,):
        states = states[:, : spec.n_undelayed_state]
    return StatePrior(
        finite(states, (max(len(states), 1), spec.n_undelayed_state), "the prior's states"),
        finite(given.noise, (spec.n_outputs,), "the prior's noise"),
        finite(given.correlation, (spec.n_outputs,), "the prior's correlation"),
    )
