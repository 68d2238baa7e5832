"""The survey's linear plant in a spec's weights: as a start for later stages, or as the finished model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rnngen.fitting import affine, splits
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.loss import Loss
from rnngen.fitting.options import Options
from rnngen.fitting.outcome import Outcome
from rnngen.fitting.setting import Setting
from rnngen.fitting.survey.findings import MOST_RECORDS, Survey
from rnngen.fitting.survey.modal import ModalFit, Start
from rnngen.fitting.survey.moves import SearchScope
from rnngen.fitting.survey.realisation import realised
from rnngen.fitting.survey.stepwise import Stepwise
from rnngen.runtime.network import Network
from rnngen.runtime.weights import stages

# A modal fit holds a regressor for each of its parameters at each target.
_MOST_REGRESSORS = 20_000_000


def linear_start(found: Survey, n: int, setting: Setting, late: Callable[[], bool]) -> affine.LinearStart:
    """The system with n whitened states. All the data can decide modes that an excerpt could not."""
    fit = found.fit
    if fit.structure.order > n:
        search = Stepwise(fit.experiment.whole, SearchScope(n, 0, False, False, ()), late)
        fit = search.search(search.fitted(fit.structure.without_modes()))
    elif found.partial and not found.plant.explains:
        fit = Stepwise(fit.experiment.whole, SearchScope(n, 0), late).filled(fit)
    start = affine.whitened(*realised(fit, n))
    return start._replace(system=affine.one_sample_later(start.system, n)) if setting.guarded else start


def can_finish(found: Survey, data: Dataset) -> bool:
    fit = found.fit
    few = len(data.lengths) <= MOST_RECORDS or fit.structure.start is Start.REST
    return few and fit.n_parameters * data.y.size <= _MOST_REGRESSORS


def linear_outcome(
    network: Network,
    form: affine.AffineForm,
    found: Survey,
    setting: Setting,
    data: Dataset,
    options: Options,
) -> Outcome:
    """The survey's structure, fitted to all the data."""
    data, like = setting.applied(data), found.fit
    start = Start.REST if like.structure.start is Start.REST else Start.FREE
    structure = replace(like.structure, delays=(0,) * network.n_inputs, start=start)

    def fitted(part: Dataset) -> ModalFit:
        return Stepwise(part, SearchScope(0, 0)).refined(structure, like, closely=True)

    fit, held_squares = fitted(data), None
    if options.validation != 0 and (weight := data.weight - (kept := splits.without_ends(data)).weight).any():
        held_squares = np.array([np.nansum(weight * fitted(kept).errors ** 2, axis=0), weight.sum(axis=0)])
    system, states = realised(fit, network.n_state)
    system, states = affine.standardised_states(system, states)
    x = np.append(
        form.write(network.init(options.seed).astype(float), system), states[[r.start for r in data.records]]
    )
    error = np.sqrt(np.average(np.nan_to_num(fit.errors) ** 2, weights=data.weight))
    validation = np.nan if held_squares is None else np.sqrt(np.divide(*held_squares.sum(axis=1)))
    setting = replace(setting, noise=structure.noise if structure.coloured.any() else None)
    reason, history = "time_limit" if found.plant.cut_short else "converged", np.array([[error, validation]])
    loss, stage = Loss(network, data, 1), stages(network.spec)[0]
    return Outcome(loss, x, setting, stage, reason=reason, history=history, held_squares=held_squares)
