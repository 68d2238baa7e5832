"""Chooses a linear structure by stepwise search: one change at a time, kept if it lowers Schwarz's BIC."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from rnngen.errors import DataError
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.survey import moves
from rnngen.fitting.survey.gains import DRIVEN, lasting_drives
from rnngen.fitting.survey.modal import Experiment, ModalFit, Start, Structure
from rnngen.fitting.survey.moves import Move, SearchScope
from rnngen.fitting.survey.projection import refined
from rnngen.fitting.survey.scans import promising_modes

# More samples than this would make ever smaller effects significant, which cost time and change nothing.
_MOST_EVIDENCE = 4000
# A search ends after about 15 s, counted in the entries of its trials' regressors.
_MOST_ROUNDS, _MOST_WORK = 3, 300_000_000


class Stepwise:
    """Targets that are present but have no weight are held out, and have a say in each choice."""

    def __init__(self, data: Dataset, scope: SearchScope, late: Callable[[], bool] = lambda: False) -> None:
        self._experiment = lru_cache(8)(partial(Experiment, data))
        self._data, self.scope, self._late = data, scope, late
        self._count, self._work = int(np.count_nonzero(data.weight)), 0
        self._steps: float = self._count / data.y.shape[1]
        # Samples with uneven weights count for fewer (Kish).
        weights = [column[column > 0] / column.max() for column in data.weight.T if column.any()]
        self._unevenness = max((float(np.mean(each**2) / each.mean() ** 2) for each in weights), default=1.0)

    def first(self) -> ModalFit:
        """One mode, at the best of a few proposals for the dead times."""
        scope, nu, ny = self.scope, self._data.u.shape[1], self._data.y.shape[1]
        noise = moves.slow_noise(ny) * scope.noise
        start = Start.FREE if Start.FREE in scope.starts else Start.REST
        none = Structure(np.zeros(0, complex), np.zeros((ny, 0), complex), (0,) * nu, False, start, noise)
        empty = self.fitted(none)
        fits = [self.refined(each, empty) for each in moves.proposed_delays(empty, scope)]
        return min(
            (self._improved(fit, moves.grown) or fit for fit in fits), key=partial(self.cost, span=1.0)
        )

    def search(self, fit: ModalFit, cycle: list[Move] | None = None) -> ModalFit:
        """Takes the moves in turn, each for as long as it gains, until none does."""
        nu, idle = self._data.u.shape[1], 0
        cycle = cycle or moves.every_move(self.scope, nu, self._data.y.shape[1])
        for move in cycle * _MOST_ROUNDS:
            idle += 1
            while not self.spent() and (better := self._improved(fit, move)):
                fit, idle = better, 1
                # Left wrong, a dead time would be imitated by more and more modes.
                if move is moves.grown and len(fit.structure.poles) <= 3:
                    for other in moves.of_delays(self.scope, nu):
                        fit = self._improved(fit, other) or fit
            if idle >= len(cycle):
                break
        return fit

    def restarted(self, fit: ModalFit) -> ModalFit:
        """Searched anew with the dead times at which its responses begin, if that is better."""
        structure, delays = fit.structure, moves.onsets(fit, self.scope)
        if (
            structure.order < 2
            or max(np.subtract(delays, structure.delays)) < 2
            or (structure.poles == 1).any()
        ):
            return fit
        rival = self.search(
            self.refined(replace(structure.without_modes(), delays=delays, feedthrough=False), fit),
            moves.outline(self.scope, len(delays)),
        )
        span = min(fit.span, rival.span)
        return self.search(rival) if self.cost(rival, span) < self.cost(fit, span) else fit

    def filled(self, fit: ModalFit) -> ModalFit:
        """With more resonances, for as long as there is room and each gains more than by chance (Akaike)."""
        while fit.structure.order + 2 <= self.scope.most_order and not self.spent():
            trial = self.refined(fit.structure.adding(*next(promising_modes(fit))), fit)
            if fit.misfit - trial.misfit < (trial.n_parameters - fit.n_parameters) * fit.span:
                break
            fit = trial
        return fit

    def spent(self) -> bool:
        return self._work > _MOST_WORK or self._late()

    def fitted(self, structure: Structure, like: ModalFit | None = None) -> ModalFit:
        spread = np.sqrt(like.variance) if like else np.ones(self._data.y.shape[1])
        return ModalFit(self._experiment(structure.delays, structure.start), structure, spread)

    def refined(
        self, structure: Structure, like: ModalFit, to_beat: bool = False, closely: bool = False
    ) -> ModalFit:
        fit = self.fitted(structure, like)
        span = min(like.span, fit.span)
        self._work += fit.n_parameters * self._data.y.size
        goal = like.misfit + self._price(like, span) - self._price(fit, span) if to_beat else np.inf
        with suppress(DataError, np.linalg.LinAlgError):
            fit = refined(fit, 0.01 if closely else self._dilution(span) / 2, goal)
        noise = fit.structure.noise
        # With its zero above its pole, the noise has no slow part. It is white, but for chance.
        return (
            self.fitted(replace(fit.structure, noise=noise * slow), fit)
            if not (slow := noise[0] >= noise[1]).all()
            else fit
        )

    def cost(self, fit: ModalFit, span: float) -> float:
        return fit.misfit + self._price(fit, span) + fit.held_misfit * self._steps

    def _price(self, fit: ModalFit, span: float) -> float:
        """Of its parameters, in log likelihood. It soars as they near the number of independent samples."""
        dilution = self._dilution(span)
        independent = self._count / dilution
        crowding = independent / max(independent - fit.n_parameters - 1, 0.5)
        # A long dead time is the best of many that were tried.
        delays = 2 * np.log1p(fit.structure.delays).sum()
        return float(dilution * (fit.n_parameters * np.log(max(independent, 8)) / 2 * crowding + delays))

    def _dilution(self, span: float) -> float:
        return max(span * self._unevenness, self._steps / _MOST_EVIDENCE)

    def drift_modes(self, fit: ModalFit) -> list[int]:
        """Lasting modes that no input drives. Each is a disturbance, which every run would repeat."""
        drives = lasting_drives(fit)
        if drives and fit.structure.start is Start.REST:
            # From rest, the input's mean stands in for a free state. That is fair if it leaves no doubt.
            free = self.fitted(replace(fit.structure, start=Start.FREE), fit)
            doubt = fit.structure.coloured.any() or self.cost(free, fit.span) < self.cost(fit, fit.span)
            drives = lasting_drives(free) if doubt else {}
        return [mode for mode, evidence in drives.items() if not evidence > DRIVEN]

    def _improved(self, fit: ModalFit, move: Move) -> ModalFit | None:
        best, most = None, 0.5
        for alternatives in move(fit, self.scope):
            if not (allowed := [each for each in alternatives if each.order <= self.scope.most_order]):
                continue
            if len(allowed) > 1:
                allowed.sort(key=lambda each: self.fitted(each, fit).misfit)
            trial = self.refined(allowed[0], fit, to_beat=True)
            span = min(fit.span, trial.span)
            gain = self.cost(fit, span) - self.cost(trial, span)
            if gain > most and (self.scope.drift_modes or not self.drift_modes(trial)):
                best, most = trial, gain
        return best
