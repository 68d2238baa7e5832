"""Finds the linear plant, and whether it is best judged by its free run or by its innovations."""

# Innovations with a longer correlation span than this are not white, so the model is only an approximation.
# Past the second, no refinement of its structure will make them so.
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rnngen.fitting import splits
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.survey import moves
from rnngen.fitting.survey.feedback import Feedback
from rnngen.fitting.survey.gains import DRIVEN, lasting_drives
from rnngen.fitting.survey.modal import ModalFit, Start
from rnngen.fitting.survey.moves import Scope
from rnngen.fitting.survey.stepwise import Stepwise

WHITE, _HOPELESS = 1.3, 3.0
# A model that explains the data yields only to a free run whose held-out error is this many times lower.
_CLEARLY = 2.0
# Feedback matters if the response and the disturbance have a correlation below minus this.
_OPPOSED = 0.1
# An approximation keeps its dead times only if two more states in their place leave this much more error.
_NEEDED, _CLEAR = 1.03, 10.0
# It has at most one state for this many independent errors, beyond the first few.
_ERRORS_PER_STATE, _FEW_STATES = 30, 3


@dataclass(frozen=True, eq=False)
class LinearPlant:
    fit: ModalFit
    order: int  # the most that any search found, which a nonlinear model may need
    explains: bool  # with its noise model, it leaves white innovations
    feedback: bool
    drifts: bool  # along a ramp or a slow wave
    cut_short: bool


def linear_plant(data: Dataset, scope: Scope, feedback: Feedback, late: Callable[[], bool]) -> LinearPlant:
    """Innovations are right under feedback and drift. The free run is safer for a mere approximation."""
    search = Stepwise(data, replace(scope, feedthrough=not feedback.prompt), late)
    simplest = search.first()
    fit = search.search(simplest, moves.outline(scope, data.u.shape[1]))
    if fit.span < _HOPELESS or feedback.prompt:
        fit = search.search(fit)
    explains = fit.span < WHITE
    drifts = explains and scope.noise and not feedback.prompt and search.drift_modes(fit)
    if drifts:
        fit = _without_drift_modes(search, fit, drifts)
    coloured, order = bool(fit.structure.coloured.any()), fit.structure.order
    controlled = feedback.prompt or (feedback.late and explains and coloured and _opposition(fit) > _OPPOSED)
    if (coloured or not explains) and not (controlled or drifts):
        rival = Stepwise(
            splits.without_ends(data), replace(scope, noise=False, longest_delay=0, drift_modes=False), late
        )
        start = rival.refined(fit.structure.white(), fit)
        if not explains:
            most = int(max(np.count_nonzero(data.weight) / start.span / _ERRORS_PER_STATE, _FEW_STATES))
            rival.scope = replace(rival.scope, most_order=min(most, scope.most_order))
            if order > most:
                order, start = most, rival.refined(simplest.structure.white(), fit)
        free_run = rival.search(start) if explains else _undelayed_if_as_good(rival, start)
        whole = search.refined(free_run.structure, free_run)
        gain = (rival.refined(fit.structure, fit).held_misfit - free_run.held_misfit) / data.y.shape[1]
        better = gain > np.log(_CLEARLY) or search.cost(whole, 1) < search.cost(fit, 1)
        if not explains or better or _explains_the_drift(search, whole, fit):
            fit, explains = whole, whole.span < WHITE
    return LinearPlant(fit, max(order, fit.structure.order), explains, controlled, bool(drifts), late())


def _without_drift_modes(search: Stepwise, fit: ModalFit, modes: list[int]) -> ModalFit:
    """With the noise model in the place of modes that only imitate a ramp or a slow wave."""
    structure = replace(fit.structure, noise=moves.drifting_noise(len(fit.spread)))
    for mode in reversed(modes):
        structure = structure.replacing(mode)
    search.scope = replace(search.scope, drift_modes=False)
    return search.search(search.refined(structure, fit))


def _explains_the_drift(search: Stepwise, free_run: ModalFit, fit: ModalFit) -> bool:
    """Whether what `fit` took for a drift is the plant's own slow response, as a battery's charge is."""
    if not (np.nanstd(fit.errors, axis=0) > _CLEARLY * np.nanstd(free_run.errors, axis=0)).any():
        return False
    # Any two trends go together, so it is the innovations that must show the drive.
    noise = moves.slow_noise(len(fit.spread))
    drives = lasting_drives(search.refined(replace(free_run.structure, start=Start.FREE, noise=noise), fit))
    return sum(evidence > 2 * DRIVEN for evidence in drives.values()) > len(lasting_drives(fit))


def _opposition(fit: ModalFit) -> float:
    """How far the plant's response cancels the disturbance, which is what biases a free run's fit."""
    pairs = zip(fit.outputs, fit.errors.T, fit.experiment.targets, strict=True)
    return float(np.nan_to_num([-np.corrcoef(y[at.rows], e[at.rows])[0, 1] for y, e, at in pairs]).max())


def _undelayed_if_as_good(search: Stepwise, fit: ModalFit) -> ModalFit:
    """A short dead time may only stand for fast lags. It would hide their input from a better model."""
    structure, scope = fit.structure, search.scope
    if not any(structure.delays):
        return search.search(fit)
    search.scope = replace(scope, most_order=min(structure.order + 2, scope.most_order))
    prompt = search.search(search.refined(replace(structure, delays=(0,) * len(structure.delays)), fit))
    search.scope = scope
    needed = (
        prompt.variance > _NEEDED**2 * fit.variance
    ).any() and prompt.misfit - fit.misfit > _CLEAR * fit.span
    return search.search(fit) if needed else prompt
