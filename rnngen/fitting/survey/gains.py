"""How well the data decide a linear plant's gains."""

import numpy as np

from rnngen.fitting.survey.modal import ModalFit, solved
from rnngen.fitting.survey.projection import packed, unpacked
from rnngen.runtime.arrays import Array

# A gain is undecided if its standard error is this share of it.
UNDECIDED = 0.1
# The inputs drive a mode if each of their gains adds this log likelihood.
DRIVEN = 5.0
# A slow mode settles this many times within a record.
_SLOW_MODE = 8


def undecided_inputs(fit: ModalFit) -> Array:
    """For each input, whether a gain from it is in doubt. Slow noise could hide a slow mode: one is added."""
    structure, decided = fit.structure, gain_doubts(fit) <= UNDECIDED
    if structure.coloured.any() and not (structure.poles == 1).any():
        slow = complex(1 - _SLOW_MODE / max(fit.experiment.data.lengths))
        wider = ModalFit(fit.experiment, structure.adding(slow, np.ones(len(fit.spread))), fit.spread)
        decided &= gain_doubts(wider) <= 3 * UNDECIDED
    return np.asarray(~decided.all(axis=0))


def step_responses(fit: ModalFit, steps: Array, gains: Array | None = None) -> Array:
    """(steps, ny, nu), from the end of the dead times. `gains` has others, then a packed structure."""
    n, nu = len(fit.gains), len(fit.experiment.inputs)
    structure, flat = (
        (fit.structure, fit.gains) if gains is None else (unpacked(fit.structure, gains[n:]), gains)
    )
    sums = [steps if pole == 1 else (1 - pole**steps) / (1 - pole) for pole in structure.poles]
    drives = np.reshape([gain[:nu] for gain in fit.by_mode(flat)], (len(sums), nu))
    seen = structure.shapes * np.reshape(sums, (len(sums), len(steps))).T[:, None]
    return np.asarray((seen @ drives).real + fit.direct_in(flat)[:, :nu])


def lasting_drives(fit: ModalFit) -> dict[int, float]:
    """For each mode that lasts much of a record, the evidence that the inputs drive it."""
    lasting = np.abs(fit.structure.poles) > 1 - _SLOW_MODE / max(fit.experiment.data.lengths)
    try:
        return {mode: _drive_evidence(fit, mode) for mode in np.flatnonzero(lasting).tolist()}
    except np.linalg.LinAlgError:
        return {}


def _drive_evidence(fit: ModalFit, mode: int) -> float:
    """The log likelihood that a mode owes to its gains from the inputs (Wald), for each of those gains."""
    places = fit.by_mode(np.arange(len(fit.gains), dtype=float))[mode][: len(fit.experiment.inputs)]
    own = np.append(places.real, places.imag if np.iscomplexobj(places) else []).astype(int)
    return float(fit.gains[own] @ solved(_covariance(fit)[np.ix_(own, own)], fit.gains[own]) / 2 / len(own))


def _covariance(fit: ModalFit) -> Array:
    information = fit.information[0].copy()
    information.flat[:: len(information) + 1] += 1e-12 * information.diagonal() + 1e-30
    return np.asarray(
        solved(information, np.eye(len(information))) * fit.span * np.mean(fit.variance / fit.spread**2)
    )


def gain_doubts(fit: ModalFit) -> Array:
    """(ny, nu): each gain's standard error, over the gain or, if that is small, over the output's own spread.

    The gain is a step's response after a good part of a record, which an integrator has too.
    """
    data = fit.experiment.data
    steps, x = np.array([max(data.lengths) // 2]), np.append(fit.gains, packed(fit.structure))
    moves = np.diag(np.minimum(1e-4 / np.sqrt(fit.information[0].diagonal() + 1e-30), 1e-7))
    values = step_responses(fit, steps)[0]
    slopes = np.column_stack(
        [(step_responses(fit, steps, x + move) - values).ravel() / move.sum() for move in moves]
    )
    errors = np.sqrt(np.abs((slopes @ _covariance(fit) * slopes).sum(axis=1))).reshape(values.shape)
    spreads = data.u.std(axis=0)
    return np.asarray(errors * spreads / np.maximum(np.abs(values) * spreads, 1))
