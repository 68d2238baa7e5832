"""Trains a spec in its setting: searches from several starts, then finishes the best on all the data."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from rnngen.errors import BuildError, DataError
from rnngen.fitting import splits
from rnngen.fitting.affine import LinearStart
from rnngen.fitting.dataset import Dataset, correlation_span
from rnngen.fitting.descent import Iterate
from rnngen.fitting.innovations import noise_outputs, unaided, with_measurements
from rnngen.fitting.loss import Loss
from rnngen.fitting.options import Options
from rnngen.fitting.outcome import Outcome
from rnngen.fitting.plan import FitPlan, block_plans, make_plans
from rnngen.fitting.refit import refit, retrained
from rnngen.fitting.runner import TaskRunner
from rnngen.fitting.search import Search
from rnngen.fitting.setting import Setting
from rnngen.fitting.states import with_states
from rnngen.fitting.survey import outliers
from rnngen.fitting.survey.plant import DISTURBANCE, WHITE
from rnngen.fitting.uncertainty import standard_errors
from rnngen.model import Model
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network

# Shares of the time limit at which the search ends, if it saw part or all of the data, and training ends.
_SEARCH_ON_PART, _SEARCH_ON_ALL, _TRAINING = 0.5, 0.8, 0.96
# The forms of a spec are compared on this many folds, in this share of the search's time.
_FOLDS, _FORMS = 4, 0.6
_MOST_STANDARD_ERRORS = 2000


class Trainer:
    """`systems` has a linear start for each network, or None. `earlier` is a model to continue from."""

    def __init__(
        self,
        networks: list[Network],
        systems: list[LinearStart | None],
        data: Dataset,
        setting: Setting,
        options: Options,
        earlier: Model | None,
        runner: TaskRunner,
    ) -> None:
        self._setting, self._earlier, self._runner = setting, earlier, runner
        data = setting.applied(data)
        self._data = data if setting.noise is None else with_measurements(data)
        with runner.clock_stopped():
            self._plans = make_plans(
                networks, systems, self._data, setting.noise, options, earlier is not None
            )
            try:
                for plan in self._plans:
                    plan.compile(options.threads)
            except BuildError:
                # Ctrl-C at a terminal also reaches the compiler.
                if not runner.interrupt.is_set():
                    raise

    def search(self, executor: Executor | None, share: float = 1.0) -> None:
        """Within `share` of the time that is for searching."""
        first = self._plans[0]
        search = Search(self._data, self._warm_start(first, self._data), self._runner, executor)
        end = _SEARCH_ON_PART if first.plentiful else _SEARCH_ON_ALL
        plans = self._plans
        if len(plans) == 1 and (simpler := block_plans(first)):
            tried = search.run([first, *simpler], _FORMS * share * end, _FOLDS)
            plans = [min(tried, key=lambda each: each.selection.score).plan] if tried else plans
        if not (results := search.run(plans, share * end)):
            raise DataError(
                f"{first.plant.spec.name} gives no finite loss and gradient on this data from any start: "
                "check its initial values, bounds and sample time, the penalties, "
                "and any sqrt, log or division at zero"
            )
        self._results, self.found = results, min(results, key=lambda each: each.selection.score)

    @property
    def stays_linear(self) -> bool:
        plan = self.found.plan
        return plan.system is not None and plan.is_linear(plan.phases[self.found.selection.phase])

    def described(self, outcome: Outcome, searched: list[str]) -> Outcome:
        """With the record of the search."""
        starts = self.found.starts
        scores = (
            ({name: each.plan.plant.spec.sizes[name] for name in searched}, each.selection.score)
            for each in self._results
            if searched
        )
        cut_short = all(start[-1].phase == 0 for start in starts)
        return replace(outcome, starts=len(starts), search=tuple(scores), cut_short=cut_short)

    def finish(self, needs_innovations: bool, finds_spikes: bool) -> tuple[Outcome, Array]:
        """The outcome, and a mask of the spikes that it set aside among its targets."""
        (plan, _, _, selection), runner, data = self.found, self._runner, self._data
        setting, deadline = self._setting, runner.deadline_at(_TRAINING)
        if setting.noise is not None and not (needs_innovations or self._innovations_serve()):
            setting, data = replace(setting, noise=None), unaided(plan.network.spec, data)
        warm_start = self._warm_start(plan, data)
        point, bounded = refit(self.found, data, warm_start, runner, deadline)
        spikes = np.zeros(data.y.shape, bool)
        if finds_spikes:
            spikes = outliers.spikes(
                data, -Loss(plan.network, unaided(plan.network.spec, data), 1).errors(point.x)
            )
        if spikes.any():
            data = outliers.without_spikes(data, spikes)
            if setting.noise is not None:
                data = with_measurements(replace(data, u=data.u[:, : plan.plant.n_inputs]))
            point = replace(
                retrained(self.found, data, [point], False, runner, deadline)[0], reason=point.reason
            )
        errors, warnings = None, list[str]()
        if plan.plant.spec.physical and len(point.x) <= _MOST_STANDARD_ERRORS:
            errors, warnings = standard_errors(plan.loss(data, runner.threads), point.x, plan.plant.n_weights)
        if not bounded:
            warnings.append(
                "every model found grows without bound on new input: do not trust long simulations"
            )
        loss, x = self._plain(plan, data, point)
        stage, history = plan.phases[selection.phase].stage, np.array(point.history).reshape(-1, 2)
        held = selection.held_squares if selection.held_squares.any() else None
        outcome = Outcome(
            loss, x, setting, stage, plan.methods[0], point.reason, point.l2, history, held, errors
        )
        return replace(outcome, warnings=tuple(warnings), dispute=selection.dispute), splits.padded(
            spikes, data, loss.data
        )

    def _innovations_serve(self) -> bool:
        """They do if the noise is coloured and matters, and the noise model is enough to whiten it."""
        plan, x = self.found.plan, self.found.selection.ranked[0].point.x
        known = plan.data.weight.all(axis=1)
        parts = plan.data, unaided(plan.network.spec, plan.data)
        news, errors = (Loss(plan.network, part, 1).errors(x)[known] for part in parts)
        matters = known.any() and (errors.std(axis=0) > DISTURBANCE * plan.data.y[known].std(axis=0)).any()
        return bool(matters) and correlation_span(news) < WHITE < correlation_span(errors)

    def _plain(self, plan: FitPlan, data: Dataset, point: Iterate) -> tuple[Loss, Array]:
        """Without the noise model, and from the end of the rest."""
        plant, rest = plan.plant, self._setting.rest
        w = point.x[: plant.n_weights]
        states = point.x[plan.network.n_weights :].reshape(len(data.lengths), -1)[:, : plant.n_state]
        data = replace(data, u=data.u[:, : plant.n_inputs])
        if rest:
            starts = zip(data.split(data.u), states, strict=True)
            states = np.array([plant.simulate(w, u[:rest], x, True)[1] for u, x in starts])
            data = splits.pieces(data, [slice(record.start + rest, record.stop) for record in data.records])
        return Loss(plant, data, self._runner.threads), np.append(w, states)

    def _warm_start(self, plan: FitPlan, data: Dataset) -> Array | None:
        if (earlier := self._earlier) is None:
            return None
        plain = Loss(plan.plant, replace(data, u=data.u[:, : plan.plant.n_inputs]), 1)
        w, states = plain.parts(with_states(plain, earlier.w, earlier.state, earlier.prior))
        noise = plan.network.init(0)[len(w) :]
        return np.concatenate(
            [w, noise, np.pad(states, ((0, 0), (0, noise_outputs(plan.network.spec)))).ravel()]
        )
