"""The warnings that a model's scores call for."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from rnngen.model import Model
from rnngen.report.contents import ReportContents
from rnngen.report.scores import Comparison
from rnngen.report.tables import title

# A baseline is clearly better by this factor, unless both are exact but for this NRMSE.
_FACTOR, _EXACT = 1.1, 1e-3
_NRMSE_OF_THE_MEAN = 0.99


def all_warnings(contents: ReportContents) -> list[str]:
    training = contents.model.training
    return [*(training.warnings if training else ()), *score_warnings(contents)]


def score_warnings(contents: ReportContents) -> list[str]:
    return [
        warning
        for comparison in contents.comparisons
        for warning in _warnings_on(contents.model, comparison, comparison in contents.tests)
    ]


def _warnings_on(model: Model, comparison: Comparison, test: bool) -> Iterator[str]:
    ours, where = comparison.scores, title(comparison, model)
    diverged = np.isinf(ours.rmse)
    for name in compress(model.output_names, diverged):
        yield f"{name} diverges on {where}"
    if model.reads_targets and not (model.input_names or comparison.one_step):
        return  # With no input to follow, even the true model of a series soon parts from it.

    def outputs(chosen: np.ndarray) -> str:
        return ", ".join(compress(model.output_names, chosen & ~diverged))

    if test and (names := outputs(ours.nrmse >= _NRMSE_OF_THE_MEAN)):
        yield f"the model predicts {names} no better than a constant, the mean, on {where}"
    # Under feedback or drift, the model that fits the disturbance too has the lower free-run error.
    disturbed = model.training is not None and model.training.criterion == "innovations"
    caveat = ", though feedback or drift in that record can favour a wrong model" * disturbed
    for label, theirs in comparison.baseline_scores.items() if test or not disturbed else ():
        if names := outputs((ours.rmse > _FACTOR * theirs.rmse) & ~(ours.nrmse < _EXACT)):
            yield f"the {label} model predicts {names} better on {where}{caveat}"
