"""The survey itself: what the data says that any spec's training should know."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rnngen.fitting import splits
from rnngen.fitting.dataset import Dataset, output_span, predictor_columns
from rnngen.fitting.survey import outliers
from rnngen.fitting.survey.feedback import Feedback, feedback_in
from rnngen.fitting.survey.gains import UNDECIDED, gain_doubts
from rnngen.fitting.survey.modal import FEWEST_TARGETS, ModalFit, Start
from rnngen.fitting.survey.moves import SearchScope
from rnngen.fitting.survey.plant import LinearPlant, linear_plant
from rnngen.fitting.survey.stepwise import Stepwise
from rnngen.runtime.arrays import Array

# The survey reads about this many targets, or this many of the outputs' correlation spans if that is more.
_TARGETS, _LEAST_STEPS, _SPANS, _MOST_STEPS = 6000, 4000, 30, 250_000
MOST_RECORDS = 8
_LONGEST_DELAY = 10_000
# A model is poor if it leaves this share. The excerpt is then widened by this factor, up to so many samples.
POOR, _WIDENING, _MOST_WIDENED = 0.5, 5, 50_000
# The search is made again if setting spikes aside leaves less than this share of the variance.
_MISLED = 0.9


@dataclass(frozen=True, eq=False)
class Survey:
    plant: LinearPlant
    spikes: Array | None  # a mask over y, if the survey saw all of it
    rest_decides: bool  # the gain is known only because the plant starts at rest

    @property
    def fit(self) -> ModalFit:
        return self.plant.fit

    @property
    def partial(self) -> bool:
        """Whether there is more data than the survey saw."""
        return self.spikes is None

    @property
    def unexplained(self) -> float:
        """The share of the outputs' variance that the model leaves, with its noise model if it needs one."""
        return (
            float(np.mean(self.fit.variance))
            if self.fit.structure.order or self.fit.structure.feedthrough
            else 1.0
        )


def survey(data: Dataset, scope: SearchScope, late: Callable[[], bool]) -> Survey | None:
    """`data` is standardised. With no inputs or next to no targets, there is nothing to find."""
    density = np.count_nonzero(data.weight) / data.weight.size
    steps = max(_TARGETS / data.y.shape[1] / density, _LEAST_STEPS, _SPANS * output_span(data))
    while True:
        found = _survey_of(data, int(min(steps, _MOST_STEPS)), scope, late)
        # A dead time or a lag may be too long for the excerpt.
        if not (found and found.partial and found.unexplained > POOR and steps < _MOST_WIDENED) or late():
            return found
        steps *= _WIDENING


def _survey_of(data: Dataset, steps: int, scope: SearchScope, late: Callable[[], bool]) -> Survey | None:
    part = splits.excerpt(data, steps, MOST_RECORDS)
    counts = np.count_nonzero(part.weight, axis=0)
    if not data.u.shape[1] or counts.max() < FEWEST_TARGETS or counts.min() < 2:
        return None
    scope = replace(scope, longest_delay=min(scope.longest_delay, max(part.lengths) // 2, _LONGEST_DELAY))
    if predictor_columns(data):
        scope = replace(scope, longest_delay=0, noise=False)
    feedback = feedback_in(part) if scope.noise else Feedback()
    plant = linear_plant(part, scope, feedback, late)
    if (spikes := _spikes_under(plant.fit)).any():
        part = outliers.without_spikes(part, spikes)
        cleaned = Stepwise(part, scope).refined(plant.fit.structure, plant.fit)
        misled = (cleaned.variance < _MISLED * plant.fit.variance).any()
        plant = linear_plant(part, scope, feedback, late) if misled else replace(plant, fit=cleaned)
    fit, rest_decides = plant.fit, False
    if fit.structure.start is Start.REST and plant.explains:
        free = Stepwise(part, scope).fitted(replace(fit.structure, start=Start.FREE), fit)
        rest_decides = bool(((gain_doubts(free) > UNDECIDED) & (gain_doubts(fit) < UNDECIDED)).any())
    return Survey(plant, spikes if part.lengths == data.lengths else None, rest_decides)


def _spikes_under(fit: ModalFit) -> Array:
    """A mask over all of the fit's y, though a late start may have dropped some."""
    whole, data = fit.experiment.whole, fit.experiment.data
    return splits.padded(outliers.spikes(data, fit.errors), data, whole)
