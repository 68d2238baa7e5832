"""The course of a fit: survey the data, size the spec, and train no more of it than the data asks for."""

import os
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from time import monotonic

import numpy as np

from rnngen.fitting import splits
from rnngen.fitting.affine import AffineForm, affine_form
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.linear import can_finish, linear_outcome, linear_start
from rnngen.fitting.networks import resized
from rnngen.fitting.outcome import Outcome
from rnngen.fitting.options import Options
from rnngen.fitting.runner import TaskRunner
from rnngen.fitting.scaling import judges_by_difference
from rnngen.fitting.setting import Setting, for_training, surveyed
from rnngen.fitting.survey import outliers
from rnngen.fitting.survey.findings import Survey
from rnngen.fitting.survey.linearity import seems_linear
from rnngen.fitting.trainer import Trainer
from rnngen.model import Model
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.runtime.weights import stages

# The share of the time limit at which the survey ends, if the spec has more to train, and if it has not.
_SURVEY, _SURVEY_ALONE = 0.3, 0.8
_MOST_STATES = 40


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

    def run(self, runner: TaskRunner) -> tuple[Outcome, Survey | None, Array]:
        """The outcome, what the survey found, and a mask of the spikes that were set aside."""
        spec, whole = self.networks[0].spec, self.data
        with runner.clock_stopped():
            form = None if self.earlier else affine_form(self.networks[0])
        linear_first, more = bool(form and form.writable), len(stages(spec)) > 1
        deadline = runner.deadline_at(_SURVEY_ALONE if linear_first and not more else _SURVEY)

        def late() -> bool:
            return runner.interrupt.is_set() or monotonic() > deadline

        setting, found = Setting(self.delays or (0,) * spec.n_inputs), None
        if judges_by_difference(spec):
            order = _MOST_STATES if self.state_size else max(network.n_state for network in self.networks)
            setting, found = surveyed(self.networks[0], whole, order * linear_first, self.delays, self.audio, late)
        if found and os.environ.get('T'): from rnngen.fitting.survey.stepwise import describe; print(describe(found.fit), found.plant.explains, found.plant.feedback, found.plant.order, round(runner.seconds,1))
        if found and found.spikes is not None:
            self._set_aside(splits.padded(found.spikes, found.fit.experiment.whole, whole))
        if found and linear_first:
            self._choose_order(found, more, runner)
        finishes = found is not None and linear_first and self._is_least_squares() and can_finish(found, whole)
        insists = self.options.starts or self.executor or not self.options.validation != 0
        if found and finishes and not self.searched and not (more and (insists or not seems_linear(found.fit))):
            outcome = self._linear(self.networks[0], found, setting, runner)
        else:
            trainer = self._searched(setting, found, linear_first, runner, late)
            plant = trainer.found.plan.plant
            if found and finishes and trainer.stays_linear and plant.n_state >= found.fit.structure.order:
                outcome = replace(self._linear(plant, found, setting, runner), starts=len(trainer.found.starts))
            else:
                feedback = bool(found and found.plant.feedback)
                outcome, spikes = trainer.finish(feedback, found is not None and not self.audio)
                self._set_aside(splits.padded(spikes, outcome.loss.data, whole))
            outcome = replace(outcome, search=trainer.scores(self.searched), cut_short=trainer.cut_short)
        return outcome, found, (whole.weight > 0) & (self.data.weight == 0)

    def _choose_order(self, found: Survey, nonlinear: bool, runner: TaskRunner) -> None:
        """A nonlinear model gets some more states than a linear one can use."""
        if self.state_size:
            network, order = self.networks[0], found.fit.structure.order
            if nonlinear:
                spare = 0 if found.plant.explains else 3 if found.spikes is None else min(found.plant.order // 2, 2)
                order = max(network.n_state, found.plant.order + spare)
            self.networks = [resized(network, self.state_size, max(order, 1))]

    def _is_least_squares(self) -> bool:
        options = self.options
        return options.method in (None, "lm") and not (options.l1 or options.l2 or self.networks[0].spec.losses)

    def _linear(self, network: Network, found: Survey, setting: Setting, runner: TaskRunner) -> Outcome:
        with runner.clock_stopped():
            form = affine_form(network)
        assert isinstance(form, AffineForm)
        rest = self.options.seed, self.options.validation != 0
        outcome = linear_outcome(network, form, found, setting, self.data, *rest)
        loss = outcome.loss
        if not self.audio and (spikes := outliers.spikes(loss.data, -loss.errors(outcome.x))).any():
            self._set_aside(splits.padded(spikes, loss.data, self.data))
            outcome = linear_outcome(network, form, found, setting, self.data, *rest)
        return replace(outcome, reason="time_limit" if found.plant.cut_short else outcome.reason)

    def _searched(self, setting: Setting, found: Survey | None, linear_first: bool, runner: TaskRunner, late) -> Trainer:
        """A grey box may have lags that a linear model took for a dead time, so it is tried without too."""
        with runner.clock_stopped():
            setting = for_training(setting, found, self.networks[0], self.delays is not None or self.audio)
        settings = [setting]
        if self.networks[0].spec.physical and self.delays is None and any(setting.delays):
            settings.insert(0, replace(setting, delays=(0,) * len(setting.delays)))
        systems = [linear_start(found, each.n_state, setting, found.spikes is None and bool(int(os.environ.get('FILL',1))), late) if found and linear_first else None for each in self.networks]
        trainers = []
        for number, each in enumerate(settings, 1):
            trainers.append(Trainer(self.networks, systems, self.data, each, self.options, self.earlier, runner))
            trainers[-1].search(self.executor, number / len(settings))
        return min(trainers, key=lambda trainer: trainer.found.selection.score)

    def _set_aside(self, spikes: Array) -> None:
        self.data = outliers.without(self.data, np.hstack([np.zeros(self.data.u.shape, bool), spikes]))
