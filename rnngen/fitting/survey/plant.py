"""Finds the linear plant, and whether it is best judged by its free run or by its innovations."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rnngen.fitting import splits
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.survey.feedback import Feedback
from rnngen.fitting.survey.modal import ModalFit
from rnngen.fitting.survey.moves import Scope
from rnngen.fitting.survey.stepwise import Stepwise

# Innovations with a longer correlation span than this are not white, so the model is only an approximation.
WHITE = 1.3
# A model that explains the data yields only to a free run whose held-out error is this many times lower.
_CLEARLY = 2.0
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
    cut_short: bool


def linear_plant(data: Dataset, scope: Scope, feedback: Feedback, late: Callable[[], bool]) -> LinearPlant:
    """Innovations are right under feedback and drift. The free run is safer where the model's form is wrong."""
    search = Stepwise(data, replace(scope, feedthrough=not feedback.prompt), late)
    simplest = search.first()
    fit = search.search(simplest)
    explains, coloured, order = fit.span < WHITE, bool(fit.structure.coloured.any()), fit.structure.order
    controlled = feedback.prompt or (feedback.late and explains and coloured)
    if (coloured or not explains) and not controlled:
        rival = Stepwise(splits.without_ends(data), replace(scope, noise=False), late)
        starts = [rival.refined(each.structure.white(), fit) for each in (fit, simplest)]
        span = min(each.span for each in starts)
        most = int(max(np.count_nonzero(data.weight) / starts[0].span / _ERRORS_PER_STATE, _FEW_STATES))
        if not explains:
            order, rival.scope = min(order, most), replace(rival.scope, most_order=min(most, scope.most_order))
            starts = [each for each in starts if each.structure.order <= most]
        free_run = rival.search(min(starts, key=lambda each: rival.cost(each, span)))
        if not explains and any(free_run.structure.delays):
            free_run = _undelayed_if_as_good(rival, free_run)
        gain = rival.refined(fit.structure, fit).held_misfit - free_run.held_misfit
        if not explains or gain > np.log(_CLEARLY) * data.y.shape[1]:
            fit, explains = search.refined(free_run.structure, free_run), False
    return LinearPlant(fit, max(order, fit.structure.order), explains, controlled, late())


def _undelayed_if_as_good(search: Stepwise, fit: ModalFit) -> ModalFit:
    """A short dead time may only stand for fast lags. It would hide their input from a better model."""
    structure = fit.structure
    search.scope = replace(search.scope, longest_delay=0, most_order=min(structure.order + 2, search.scope.most_order))
    prompt = search.search(search.refined(replace(structure, delays=(0,) * len(structure.delays)), fit))
    needed = (prompt.variance > _NEEDED**2 * fit.variance).any() and prompt.misfit - fit.misfit > _CLEAR * fit.span
    return fit if needed else prompt
