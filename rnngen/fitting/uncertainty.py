"""The standard errors of fitted weights, with warnings of those that the data cannot identify."""

import numpy as np

from rnngen.fitting.innovations import noise_outputs
from rnngen.fitting.loss import Loss
from rnngen.runtime.arrays import Array
from rnngen.runtime.weights import per_weight
from rnngen.spec.model import Spec

# In J^T J scaled to a unit diagonal, smaller eigenvalues are rounding.
_SINGULAR = {8: 1e-12, 4: 1e-9}
_COLLINEAR = 0.9999
_MOST_NAMES = 12


def residual_statistics(errors: Array, weight: Array, lag: int = 1) -> tuple[Array, Array]:
    """Each output's weighted RMS error, and the correlation of its errors `lag` samples apart."""
    scaled = errors * np.sqrt(weight)
    energy = np.square(scaled).sum(axis=0)
    now, before = scaled[lag:], scaled[:-lag]
    pairs = (weight[lag:] > 0) & (weight[:-lag] > 0)
    shared = (pairs * (now**2 + before**2)).sum(axis=0) / 2
    return np.sqrt(energy / weight.sum(axis=0)), (now * before).sum(axis=0) / np.where(shared > 0, shared, 1)


def standard_errors(loss: Loss, x: Array, count: int) -> tuple[Array, list[str]]:
    """Gauss-Newton errors, widened for residuals that are correlated in time. A fixed weight's is zero.

    They are for the first `count` weights, since a noise model's follow those of the plant.
    """
    spec, data = loss.network.spec, loss.data
    free = np.flatnonzero(~np.broadcast_to(False if loss.fixed is None else loss.fixed.astype(bool), x.shape))
    rms, correlation = residual_statistics(loss.errors(x), data.weight)
    counts = np.count_nonzero(data.weight, axis=0)
    correlation = np.clip(correlation, 0, 1 - 2 / (counts + 1))
    variance = rms**2 * data.weight.sum(axis=0) / np.maximum(counts - len(free) / len(counts), 1)
    variance *= (1 + correlation) / (1 - correlation)
    information, scatter = loss.normal_matrix(x), loss.reweighted(data.weight * variance).normal_matrix(x)
    # Training held the first record's disturbance at zero.
    moved = ~np.isin(free, spec.n_weights + spec.n_state - 1 - np.arange(noise_outputs(spec)))
    free, information, scatter = free[moved], information[moved][:, moved], scatter[moved][:, moved]
    errors = np.zeros(len(x))
    if not np.isfinite([information, scatter]).all():
        errors[free] = np.inf
        return errors[:count], ["there are no standard errors: the derivatives are not finite"]

    units = np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), 1))
    eigenvalues, directions = np.linalg.eigh(information / np.outer(units, units))
    seen = eigenvalues > _SINGULAR[loss.network.dtype.itemsize] * len(free)
    inverse = (directions[:, seen] / eigenvalues[seen]) @ directions[:, seen].T
    spread = np.sqrt(np.abs((inverse @ (scatter / np.outer(units, units)) @ inverse).diagonal())) / units
    unseen = np.square(directions[:, ~seen]).sum(axis=1) > 1e-6
    errors[free] = np.where(unseen, np.inf, spread)

    # How much better each weight would be known if all the others were.
    collinear = (inverse.diagonal() > 1 / (1 - _COLLINEAR**2)) & (spread > 0.5 * np.abs(x[free])) & ~unseen
    idle = information.diagonal() == 0
    findings = (
        (idle, "the outputs do not depend on {} in this data: fix or remove it"),
        (
            unseen & ~idle,
            "the data cannot tell apart {}: other values fit equally well, so fix one of them",
        ),
        (collinear, "the data can hardly tell apart {}: others make up for a change in each"),
    )
    warnings = [
        text.format(names)
        for chosen, text in findings
        if (names := _names(spec, free[chosen & (free < count)]))
    ]
    return errors[:count], warnings


def _names(spec: Spec, positions: Array) -> str:
    names = list(dict.fromkeys(per_weight(spec, "name")[positions]))
    return ", ".join(names[:_MOST_NAMES]) + ", ..." * (len(names) > _MOST_NAMES)
