"""Finds the linear plant, and whether it is best judged by its free run or by its innovations."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rnngen.fitting import splits
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.survey.feedback import feedback_in
from rnngen.fitting.survey.modal import ModalFit
from rnngen.fitting.survey.moves import Scope
from rnngen.fitting.survey.stepwise import Stepwise

# Innovations with a longer correlation span than this are not white, so the model is only an approximation.
WHITE = 1.3
# A model that explains the data yields only to a free run whose held-out error is this many times lower.
CLEARLY = 2.0


@dataclass(frozen=True, eq=False)
class LinearPlant:
    fit: ModalFit
    order: int  # the most that either criterion found, which a nonlinear model may need
    explains: bool  # with its noise model, it leaves white innovations
    feedback: bool
    prompt_feedback: bool
    cut_short: bool


def linear_plant(data: Dataset, scope: Scope, late: Callable[[], bool]) -> LinearPlant:
    """Innovations are right under feedback and drift. The free run is safer where the model's form is wrong."""
    prompt, follows = feedback_in(data) if scope.noise else (False, False)
    scope = replace(scope, feedthrough=scope.feedthrough and not prompt)
    search = Stepwise(data, scope, late)
    simplest = search.first()
    fit = search.search(simplest)
    explains, order = fit.span < WHITE, fit.structure.order
    feedback = prompt or (follows and explains and bool(fit.structure.coloured.any()))
    if (fit.structure.coloured.any() or not explains) and not (feedback and explains):
        rival = Stepwise(splits.without_ends(data), replace(scope, noise=False), late)
        starts = [rival.refined(each.structure.white(), fit) for each in (fit, simplest)]
        span = min(each.span for each in starts)
        free_run = rival.search(min(starts, key=lambda each: rival.cost(each, span)))
        gain = np.exp(rival.refined(fit.structure, fit).held_misfit - free_run.held_misfit)
        if not explains or gain > CLEARLY ** data.y.shape[1]:
            fit = search.refined(free_run.structure, free_run)
        search.cut_short |= rival.cut_short
    return LinearPlant(fit, max(order, fit.structure.order), explains, feedback, prompt, search.cut_short)
