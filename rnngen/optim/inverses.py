"""Inverses of a damped J^T J, or of its sketch, in the entries that are free. Elsewhere they give zero."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnngen.optim.objective import Array, Mask, Sketch

Inverse = Callable[[Array], Array]

# This many roundings of each diagonal entry are added to it: that covers a singular matrix in any units.
_JITTER = 16


def cholesky_inverse(matrix: Array, shift: Array, free: Mask) -> Inverse:
    """It gives NaN if the damped matrix is not positive definite."""
    with suppress(np.linalg.LinAlgError):
        return _factorised(matrix, shift + _JITTER * np.finfo(float).eps * matrix.diagonal(), free)
    return _undefined


def sketch_inverse(sketch: Sketch, shift: Array, free: Mask) -> Inverse:
    """A sketch only has to be close, so it gets as much jitter as its rounding turns out to need."""
    jitter = _JITTER * float(np.finfo(sketch.matrix.dtype).eps)
    while jitter < 1:
        with suppress(np.linalg.LinAlgError):
            return _arrowhead_inverse(sketch, shift + jitter * sketch.diagonal(len(shift)), free)
        jitter *= 8
    return _undefined


def _undefined(right: Array) -> Array:
    return right * np.nan


def _arrowhead_inverse(sketch: Sketch, shift: Array, free: Mask) -> Inverse:
    """Eliminates the blocks, which leaves their Schur complement."""
    # The last place stands for all entries that the problem has fixed.
    shift, free = np.append(shift, 0.0), np.append(free, False)
    entries, own, dtype = sketch.entries, sketch.block_entries, sketch.matrix.dtype
    moves = free[own]
    blocks = sketch.blocks * (moves[:, :, None] & moves[:, None, :])
    np.einsum("bii->bi", blocks)[:] += np.where(moves, shift[own], 1.0)
    whiteners = np.linalg.inv(np.linalg.cholesky(blocks)) * moves[:, None, :]
    couplings = (whiteners.astype(dtype) @ sketch.couplings).reshape(own.size, len(entries))
    complement = sketch.matrix - couplings.T @ couplings if own.size else sketch.matrix
    dense = _factorised(complement, shift[entries], free[entries])

    def inverse(right: Array) -> Array:
        right, solution = np.append(right, 0.0), np.zeros(len(free))
        whitened = np.einsum("bij,bj->bi", whiteners, right[own])
        solution[entries] = dense(right[entries] - whitened.ravel().astype(dtype) @ couplings)
        whitened -= (couplings @ solution[entries].astype(dtype)).reshape(own.shape)
        solution[own] = np.einsum("bji,bj->bi", whiteners, whitened)
        return solution[:-1]

    return inverse


def _factorised(matrix: NDArray[Any], shift: Array, free: Mask) -> Inverse:
    from scipy.linalg import get_blas_funcs, get_lapack_funcs

    if not free.any():
        return np.zeros_like
    damped = matrix.copy() if free.all() else matrix[np.ix_(free, free)]
    damped.flat[:: len(damped) + 1] += shift[free]
    # The transpose of a symmetric matrix is the same matrix in LAPACK's order, which saves a copy.
    factor, failed = get_lapack_funcs("potrf", (damped,))(damped.T, lower=True, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError
    substitute = get_blas_funcs("trsv", (factor,))  # For one vector, potrs takes five times as long.

    def inverse(right: Array) -> Array:
        solution = np.zeros(len(right))
        solution[free] = substitute(factor, substitute(factor, right[free], lower=True), lower=True, trans=1)
        return solution if np.isfinite(solution).all() else _undefined(right)

    return inverse
