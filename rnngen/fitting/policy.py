"""The course of a fit: survey the data, size the spec, and train no more of it than the data asks for."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from math import inf
from time import monotonic

import numpy as np

from rnngen.fitting import splits
from rnngen.fitting.affine import affine_form
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.linear import can_finish, linear_outcome, linear_start
from rnngen.fitting.networks import resized
from rnngen.fitting.options import Options
from rnngen.fitting.outcome import Outcome
from rnngen.fitting.runner import TaskRunner
from rnngen.fitting.scaling import judges_by_difference
from rnngen.fitting.setting import Setting, for_training, surveyed
from rnngen.fitting.survey import outliers
from rnngen.fitting.survey.findings import POOR, Survey
from rnngen.fitting.survey.linearity import seems_linear
from rnngen.fitting.trainer import Trainer
from rnngen.model import Model
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.runtime.weights import stages

# The share of the time limit at which the survey ends, if the spec has more to train, and if it has not.
_SURVEY, _SURVEY_ALONE = 0.3, 0.8
_MOST_STATES = 40
# Curvature hides weak modes from a linear model, so a nonlinear one gets up to this many more states.
_SPARE_STATES = 3


@dataclass(eq=False)
class Fitting:
    networks: list[Network]  # one for each combination of the `searched` sizes
    searched: list[str]
    state_size: str | None  # the size that counts the states, if the data is to set it
    data: Dataset
    delays: tuple[int, ...] | None  # unless the data is to set them
    audio: bool
    options: Options
    earlier: Model | None
    executor: Executor | None
    runner: TaskRunner
    _deadline: float = inf

    def run(self) -> tuple[Outcome, Survey | None, Array]:
        """The outcome, what the survey found, and a mask of the spikes that were set aside."""
        spec, given = self.networks[0].spec, self.data
        with self.runner.clock_stopped():
            forms = [None if self.earlier else affine_form(network) for network in self.networks]
        linear_first, more = all(form and form.writable for form in forms), len(stages(spec)) > 1
        self._deadline = self.runner.deadline_at(_SURVEY_ALONE if linear_first and not more else _SURVEY)
        setting, found = Setting(self.delays or (0,) * spec.n_inputs), None
        if judges_by_difference(spec):
            order = _MOST_STATES if self.state_size else max(network.n_state for network in self.networks)
            setting, found = surveyed(spec, given, order * linear_first, self.delays, self.audio, self._late)
        if found and found.spikes is not None:
            self._set_aside(found.spikes, found.fit.experiment.whole)
        if found and linear_first:
            outcome = self._from_linear_start(setting, found, more)
        else:
            outcome = self._finished(self._searched(setting, found, linear_first=False), found)
        return outcome, found, (given.weight > 0) & (self.data.weight == 0)

    def _from_linear_start(self, setting: Setting, found: Survey, more: bool) -> Outcome:
        options, order = self.options, found.fit.structure.order
        if more:
            spare = _SPARE_STATES if found.partial else min(found.plant.order // 2, _SPARE_STATES - 1)
            order = max(self.networks[0].n_state, found.plant.order + spare * (not found.plant.explains))
        if self.state_size:
            self.networks = [resized(self.networks[0], self.state_size, max(order, 1))]
        plain = options.method in (None, "lm") and not (
            options.l1 or options.l2 or self.networks[0].spec.losses
        )
        suffices = plain and can_finish(found, self.data)
        # Starts that were asked for are run, and with no validation nothing may be left untrained.
        wanted = more and bool(options.starts or self.executor or options.validation == 0)
        if (
            suffices
            and not (self.searched or wanted)
            and (not more or (found.unexplained < POOR and seems_linear(found.fit)))
        ):
            return self._linear(self.networks[0], setting, found)
        trainer = self._searched(setting, found, linear_first=True)
        plant = trainer.found.plan.plant
        suffices = suffices and plant.n_state >= found.fit.structure.order
        if not (suffices and trainer.stays_linear):
            outcome = self._finished(trainer, found)
            # Cut short, training on the innovations may have mended the fast response and spoilt the slow.
            hurried = outcome.reason in ("interrupted", "time_limit", "max_iter") and not found.plant.feedback
            if not (
                suffices
                and hurried
                and np.mean(outcome.loss.errors(outcome.x) ** 2) > np.nanmean(found.fit.errors**2)
            ):
                return outcome
        return trainer.described(self._linear(plant, setting, found), self.searched)

    def _linear(self, network: Network, setting: Setting, found: Survey) -> Outcome:
        with self.runner.clock_stopped():
            form = affine_form(network)
        assert form
        outcome = linear_outcome(network, form, found, setting, self.data, self.options)
        loss = outcome.loss
        if not self.audio and (spikes := outliers.spikes(loss.data, -loss.errors(outcome.x))).any():
            self._set_aside(spikes, loss.data)
            outcome = linear_outcome(network, form, found, setting, self.data, self.options)
        return outcome

    def _searched(self, setting: Setting, found: Survey | None, linear_first: bool) -> Trainer:
        """A grey box may have lags that a linear model took for a dead time, so it is tried without too."""
        with self.runner.clock_stopped():
            setting = for_training(setting, found, self.networks[0], self.delays is not None or self.audio)
        settings = [setting]
        if self.networks[0].spec.physical and self.delays is None and any(setting.delays):
            settings.insert(0, replace(setting, delays=(0,) * len(setting.delays)))
        starts = [
            linear_start(found, network.n_state, setting, self._late) if found and linear_first else None
            for network in self.networks
        ]
        trainers = []
        for number, each in enumerate(settings, 1):
            trainers.append(
                Trainer(self.networks, starts, self.data, each, self.options, self.earlier, self.runner)
            )
            trainers[-1].search(self.executor, number / len(settings))
        return min(trainers, key=lambda trainer: trainer.found.selection.score)

    def _finished(self, trainer: Trainer, found: Survey | None) -> Outcome:
        outcome, spikes = trainer.finish(
            bool(found and (found.plant.feedback or found.plant.drifts)), bool(found) and not self.audio
        )
        self._set_aside(spikes, outcome.loss.data)
        return trainer.described(outcome, self.searched)

    def _set_aside(self, spikes: Array, among: Dataset) -> None:
        self.data = outliers.without_spikes(self.data, splits.padded(spikes, among, self.data))

    def _late(self) -> bool:
        return self.runner.interrupt.is_set() or monotonic() > self._deadline
