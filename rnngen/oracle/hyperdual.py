"""Hyper-dual numbers x + a ε1 + b ε2 + ab ε1 ε2, where ε1² = ε2² = 0, and the rules that carry them.

If the weights are w + d ε1 + v ε2, then f of them has a = f'd, b = f'v and ab = d f'' v, free of truncation.
Every part has the axes (direction d, sequence, row, column); the first two have length 1 where they do not
matter, and a vector is one row. A part that is None is zero.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class HyperDual(NamedTuple):
    x: Array
    a: Array | None = None
    b: Array | None = None
    ab: Array | None = None


def total(terms: Iterable[Array | None]) -> Array | None:
    result = None
    for term in terms:
        if term is not None:
            result = term if result is None else result + term
    return result


def times(slope: Array, change: Array) -> Array:
    """The product, except that no change stays no change under an infinite or undefined slope."""
    product: Array = slope * change
    return product if np.isfinite(slope).all() else np.where(change == 0, 0, product)


def linear(function: Callable[[Array], Array], z: HyperDual) -> HyperDual:
    return HyperDual._make([None if part is None else function(part) for part in z])


def jointly_linear(function: Callable[[list[Array]], Array], operands: Sequence[HyperDual]) -> HyperDual:
    """`function` of several operands, linear in all of them together."""

    def apply(parts: list[Array | None]) -> Array | None:
        if all(part is None for part in parts):
            return None
        pairs = zip(parts, operands, strict=True)
        return function([np.zeros_like(z.x) if part is None else part for part, z in pairs])

    return HyperDual(function([z.x for z in operands]), *(apply([z[i] for z in operands]) for i in (1, 2, 3)))


def bilinear(function: Callable[[Array, Array], Array], p: HyperDual, q: HyperDual) -> HyperDual:
    def term(left: Array | None, right: Array | None) -> Array | None:
        return None if left is None or right is None else function(left, right)

    return HyperDual(
        function(p.x, q.x),
        total((term(p.a, q.x), term(p.x, q.a))),
        total((term(p.b, q.x), term(p.x, q.b))),
        total((term(p.ab, q.x), term(p.a, q.b), term(p.b, q.a), term(p.x, q.ab))),
    )


def smooth(
    value: Array,
    operands: Sequence[HyperDual],
    slopes: Sequence[Array],
    curvatures: Sequence[Sequence[Array]],
) -> HyperDual:
    """An element-wise function, from its value and its first and second partial derivatives."""

    def along(parts: list[Array | None]) -> Array | None:
        pairs = zip(slopes, parts, strict=True)
        return total(times(slope, part) for slope, part in pairs if part is not None)

    bend = total(
        times(times(curvatures[i][j], q.b), p.a)
        for i, p in enumerate(operands)
        for j, q in enumerate(operands)
        if p.a is not None and q.b is not None
    )
    a, b, ab = (along([z[i] for z in operands]) for i in (1, 2, 3))
    return HyperDual(value, a, b, total((ab, bend)))


def choose(condition: Array, p: HyperDual, q: HyperDual) -> HyperDual:
    """p where the condition holds, else q. Nothing of the other one gets through."""
    return jointly_linear(lambda parts: np.where(condition, parts[0], parts[1]), (p, q))
