"""Finds the linear plant, and whether it is best judged by its free run or by its innovations."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rnngen.fitting import splits
from rnngen.fitting.dataset import Dataset, output_span
from rnngen.fitting.survey import moves
from rnngen.fitting.survey.feedback import Feedback
from rnngen.fitting.survey.gains import DRIVEN, lasting_drives, step_responses
from rnngen.fitting.survey.linearity import seems_linear
from rnngen.fitting.survey.modal import ModalFit, Start
from rnngen.fitting.survey.moves import SearchScope
from rnngen.fitting.survey.stepwise import Stepwise

# Innovations with a longer correlation span than this are not white, so the model is only an approximation.
# Past the second, no refinement of its structure will make them so.
WHITE, _HOPELESS = 1.3, 3.0
# A model that explains the data yields only to a free run whose held-out error is this many times lower;
# or less, if its innovations are not white. A disturbance matters from this share of the output's spread.
_CLEARLY, _SOMEWHAT, DISTURBANCE = 2.0, 1.25, 0.05
# Feedback matters, and is worth a warning unproven, if the response cancels the disturbance this far.
_OPPOSED, _INVERTIBLE = 0.1, 0.5
_EARLY = 10
# An approximation keeps its dead times only if two more states in their place leave this much more error.
_NEEDED, _CLEAR = 1.03, 10.0
# It has at most one state for this many independent errors, beyond the first few.
_ERRORS_PER_STATE, _FEW_STATES = 30, 3


@dataclass(frozen=True, eq=False)
class LinearPlant:
    fit: ModalFit
    order: int  # the most that any search found, which a nonlinear model may need
    explains: bool  # with its noise model, it leaves white innovations
    feedback: bool = False
    drifts: bool = False  # along a ramp, a wave or another smooth course
    invertible: bool = False  # its feedthrough may as well be a controller's, seen backwards
    cut_short: bool = False


def linear_plant(
    data: Dataset, scope: SearchScope, feedback: Feedback, late: Callable[[], bool]
) -> LinearPlant:
    """Innovations are right under feedback and drift. The free run is safer for a mere approximation."""
    search = Stepwise(data, replace(scope, feedthrough=False), late)
    simplest = search.first()
    fit = search.search(simplest, moves.outline(scope, data.u.shape[1]))
    if feedback.prompt or (feedback.late and fit.span < _HOPELESS):
        fit = search.search(fit)
        if _is_regulated(search, fit, feedback):
            return LinearPlant(
                fit, fit.structure.order, fit.span < WHITE, feedback=True, cut_short=search.spent()
            )
    outline, search.scope = fit, scope
    fit = search.search(fit, [moves.other_feedthrough])
    # What a linear plant leaves is a disturbance, even one too smooth for the noise model to whiten.
    large = bool(np.nanstd(fit.errors) > DISTURBANCE)
    disturbed = scope.noise and fit.span >= WHITE and large and seems_linear(fit)
    if fit.span < _HOPELESS or disturbed:
        fit = search.restarted(search.search(fit))
    plant = LinearPlant(
        fit,
        fit.structure.order,
        fit.span < WHITE or disturbed,
        drifts=disturbed,
        invertible=_is_invertible(fit, outline, feedback),
    )
    if plant.explains and scope.noise and (modes := search.drift_modes(fit)):
        plant = replace(plant, fit=_without_drift_modes(search, fit, modes), drifts=True)
    elif fit.structure.coloured.any() or not plant.explains:
        free_run = replace(scope, noise=False, longest_delay=0, drift_modes=False)
        plant = _better_of_both(search, Stepwise(splits.without_ends(data), free_run, late), plant, simplest)
    return replace(plant, cut_short=search.spent())


def _is_regulated(search: Stepwise, fit: ModalFit, feedback: Feedback) -> bool:
    """`fit` has no feedthrough. A controller works against the plant, and against the disturbance."""
    if feedback.prompt and _against(feedback, fit):
        return True
    if not (
        feedback.late and fit.span < WHITE and fit.structure.coloured.any() and _opposition(fit) > _OPPOSED
    ):
        return False
    # Noise can set off a switch, but the jump that follows it in the same sample is the plant's own.
    direct = search.refined(
        replace(fit.structure, feedthrough=True, delays=(0,) * len(fit.structure.delays)), fit
    )
    return (feedback.restless and _against(feedback, fit)) or not (
        fit.variance > _CLEARLY * direct.variance
    ).any()


def _against(feedback: Feedback, fit: ModalFit) -> bool:
    """Whether the link within a sample has the opposite sign to the plant's response."""
    responses = step_responses(fit, np.array([_EARLY, max(fit.experiment.data.lengths) // _EARLY]))
    early = responses.sum(axis=0)
    return bool((feedback.link * early).sum() < 0)


def _is_invertible(fit: ModalFit, outline: ModalFit, feedback: Feedback) -> bool:
    """Backwards, an integrating controller has no steady gain, and a proportional one has no dynamics."""
    if not (feedback.restless and fit.structure.feedthrough):
        return False
    data = fit.experiment.data
    first, last = np.abs(step_responses(fit, np.array([0, max(data.lengths)])))
    opposed = _opposition(outline) > _INVERTIBLE and _against(feedback, outline)
    return bool(opposed or (last < first / 10).all() or (not fit.structure.order and output_span(data) > 2))


def _better_of_both(search: Stepwise, rival: Stepwise, plant: LinearPlant, simplest: ModalFit) -> LinearPlant:
    """`rival` searches by the free run's error, with the records' ends held out."""
    fit, order = plant.fit, plant.order
    start = rival.refined(fit.structure.white(), fit)
    if plant.explains:
        free_run = rival.search(start)
    else:
        independent = np.count_nonzero(fit.experiment.data.weight) / start.span
        most = int(max(independent / _ERRORS_PER_STATE, _FEW_STATES))
        rival.scope = replace(rival.scope, most_order=min(most, rival.scope.most_order))
        if order > most:
            order, start = most, rival.refined(simplest.structure.white(), fit)
        free_run = _undelayed_if_as_good(rival, start)
    whole = search.refined(free_run.structure, free_run)
    if plant.explains:
        gain = (rival.refined(fit.structure, fit).held_misfit - free_run.held_misfit) / len(fit.spread)
        better = gain > np.log(_SOMEWHAT if plant.drifts else _CLEARLY) or search.cost(
            whole, 1
        ) < search.cost(fit, 1)
        if not (better or _explains_the_drift(search, whole, fit)):
            return plant
    return replace(
        plant, fit=whole, order=max(order, whole.structure.order), explains=whole.span < WHITE, drifts=False
    )


def _without_drift_modes(search: Stepwise, fit: ModalFit, modes: list[int]) -> ModalFit:
    """With the noise model in the place of modes that only imitate a ramp or a wave."""
    structure = replace(fit.structure, noise=moves.drifting_noise(len(fit.spread)))
    for mode in reversed(modes):
        structure = structure.replacing(mode)
    return search.search(search.refined(structure, fit), [moves.other_starts])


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
    clear = prompt.misfit - fit.misfit > _CLEAR * fit.span
    return search.search(fit) if clear and (prompt.variance > _NEEDED**2 * fit.variance).any() else prompt
