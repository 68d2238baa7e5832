"""What a spec's parameters declare, laid out as the flat weight vector is."""

from __future__ import annotations

import numpy as np

from rnngen.runtime.arrays import Array
from rnngen.spec.model import Spec


def per_weight(spec: Spec, field: str) -> Array:
    """A field of each parameter, repeated for each of its weights."""
    return np.repeat([getattr(p, field) for p in spec.parameters], [p.size for p in spec.parameters])


def free_weights(spec: Spec) -> Array:
    """True for each weight that is not fixed."""
    return np.logical_not(per_weight(spec, "fixed"))


def centers(spec: Spec) -> Array:
    """The middle of the range that each weight is first drawn from."""
    return np.concatenate([np.empty(0), *(np.broadcast_to(p.center, p.size) for p in spec.parameters)])


def per_parameter(spec: Spec, flat: Array) -> list[Array]:
    """Each parameter's flat part of a vector, as a view."""
    return np.split(flat, np.cumsum([p.size for p in spec.parameters], dtype=int))[:-1]


def stages(spec: Spec) -> list[int]:
    """Those that have something to train, in order."""
    return sorted({p.stage for p in spec.parameters if p.size and not p.fixed}) or [0]
