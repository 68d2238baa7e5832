"""Chooses a linear structure by stepwise search: one change at a time, kept if it lowers Schwarz's BIC."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from rnngen.errors import DataError
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.survey.modal import Experiment, ModalFit, Start, Structure, refined
from rnngen.fitting.survey.scans import delay_scores, promising_modes
from rnngen.runtime.arrays import Array

# However long the record, a parameter must lower the error's variance by this share.
_LEAST_GAIN = 0.005
_PROBE_LAGS = np.exp(-1 / np.array([1.0, 4, 16, 64, 256])).astype(complex)
_SLOW_NOISE = 0.98
TRACE = False

Move = Callable[[ModalFit], Iterable[Structure]]


class Stepwise:
    def __init__(self, data: Dataset, most_order: int, longest_delay: int, late: Callable[[], bool]) -> None:
        self._experiment = lru_cache(8)(partial(Experiment, data))
        self._most_order, self._longest_delay, self._late = most_order, longest_delay, late
        self._count, self._widths = int(np.count_nonzero(data.weight)), (data.u.shape[1], data.y.shape[1])
        self._present = np.count_nonzero(data.weight, axis=0)
        self.cut_short = False
        self.may_feed_through = True

    def fitted(self, structure: Structure, spread: Array | None = None) -> ModalFit:
        experiment = self._experiment(structure.delays, structure.start)
        return ModalFit(experiment, structure, np.ones(self._widths[1]) if spread is None else spread)

    def first(self) -> ModalFit:
        """One lag, at the best of a few proposals for the dead times."""
        nu, ny = self._widths
        slow = np.array([[_SLOW_NOISE], [0.0]]).repeat(ny, 1)
        none = Structure(np.zeros(0, complex), np.zeros((ny, 0), complex), (0,) * nu, False, Start.FREE, slow)
        empty, proposals = self.fitted(none), {none.delays}
        for noise in (0 * slow, slow):
            proposals.add(tuple(self._best_delay(empty, j, _PROBE_LAGS, noise) for j in range(nu)))
        fits = [self.refined(replace(none, delays=delays), empty) for delays in sorted(proposals)]
        fits = [self._improved(fit, self._grown) or fit for fit in fits]
        if TRACE: print([(f.structure.delays, round(self.cost(f, 1))) for f in fits])
        return min(fits, key=lambda fit: self.cost(fit, 1.0))

    def search(self, fit: ModalFit, with_noise: bool = True) -> ModalFit:
        moves: list[Move] = [self._grown, self._delayed, _other_starts, _other_feedthrough]
        moves += [_other_noise] * with_noise + [self._shrunk, self._reshaped]
        moves = [m for m in moves if m is not _other_feedthrough or self.may_feed_through]
        idle = 0
        while True:
            for move in moves:
                idle += 1
                while not self._out_of_time() and (better := self._improved(fit, move)):
                    fit, idle = better, 1
                    if move == self._grown and fit.structure.order <= 4:
                        fit = self._improved(fit, self._delayed) or fit
                if idle >= len(moves):
                    return fit

    def price(self, span: float) -> float:
        """Of one parameter, in log likelihood."""
        return float(span * np.log(max(self._count / span, 8)) / 2)

    def cost(self, fit: ModalFit, span: float) -> float:
        room = self._count / span - fit.n_parameters - 1
        crowding = self._count / span / max(room, 0.5)
        least = _LEAST_GAIN * self._count / self._widths[1] / 2 * fit.structure.order
        return fit.misfit + self.price(span) * fit.n_parameters * crowding + least

    def refined(self, structure: Structure, like: ModalFit, to_beat: bool = False) -> ModalFit:
        fit = self.fitted(structure, np.sqrt(like.variance))
        span = min(like.span, fit.span)
        goal = fit.misfit + self.cost(like, span) - self.cost(fit, span) if to_beat else np.inf
        with suppress(DataError, np.linalg.LinAlgError):
            fit = refined(fit, self.price(span) / 8, goal)
        return fit

    def _improved(self, fit: ModalFit, move: Move) -> ModalFit | None:
        trials = [self.refined(each, fit, True) for each in move(fit) if each.order <= self._most_order]
        trials = [t for t in trials if (t.structure.noise[0] >= t.structure.noise[1]).all()]
        gains = [self.cost(fit, span := min(fit.span, t.span)) - self.cost(t, span) for t in trials]
        if TRACE:
            for t, g in zip(trials, gains): print(f"  {move.__name__:18} {g:10.1f}", describe(t))
        return trials[int(np.argmax(gains))] if trials and max(gains) > 0.5 else None

    def _out_of_time(self) -> bool:
        self.cut_short = self.cut_short or self._late()
        return self.cut_short

    def _grown(self, fit: ModalFit) -> Iterator[Structure]:
        if fit.structure.order < self._most_order:
            for pole, shape in promising_modes(fit):
                yield fit.structure.adding(pole, shape)

    def _shrunk(self, fit: ModalFit) -> Iterator[Structure]:
        structure, modes = fit.structure, np.arange(len(fit.structure.poles))
        fewer = [structure.keeping(modes != mode) for mode in modes]
        yield from self._likeliest(fewer, fit)
        simpler = [
            structure.keeping(modes != mode).adding(complex(abs(structure.poles[mode])), structure.shapes[:, mode])
            for mode in np.flatnonzero(structure.pairs)
        ]
        yield from self._likeliest(simpler, fit)

    def _reshaped(self, fit: ModalFit) -> Iterator[Structure]:
        """The slowest lag as an integrator or the reverse, a lag as a resonance, and a resonance as two lags."""
        structure, modes = fit.structure, np.arange(len(fit.structure.poles))
        steps = max(fit.experiment.data.lengths)
        options: list[list[Structure]] = [[], [], []]
        for mode, pole in enumerate(structure.poles):
            rest, shape = structure.keeping(modes != mode), structure.shapes[:, mode]
            if pole == 1:
                options[0].append(rest.adding(complex(1 - 1 / steps), shape))
            elif pole.imag:
                if abs(np.angle(pole)) < -np.log(abs(pole)):
                    options[2].append(rest.adding(complex(abs(pole) ** 0.5), shape).adding(complex(abs(pole) ** 2), shape))
            elif pole.real > 0:
                options[1].append(rest.adding(pole.real ** (1.5 - 0.5j), shape))
                if pole.real > 1 - 10 / steps:
                    options[0].append(rest.adding(1 + 0j, shape))
        for kind in options:
            yield from self._likeliest(kind, fit)

    def _delayed(self, fit: ModalFit) -> Iterator[Structure]:
        structure = fit.structure
        for column, now in enumerate(structure.delays):
            poles = structure.poles if len(structure.poles) else _PROBE_LAGS
            best = self._best_delay(fit, column, poles, structure.noise)
            for delay in sorted({0, best, now - 1, now + 1} - {now}):
                if 0 <= delay <= self._longest_delay:
                    yield replace(structure, delays=(*structure.delays[:column], delay, *structure.delays[column + 1 :]))

    def _best_delay(self, fit: ModalFit, column: int, poles: Array, noise: Array) -> int:
        return int(delay_scores(fit, column, poles, noise, self._longest_delay).argmax())

    def _likeliest(self, structures: list[Structure], like: ModalFit) -> list[Structure]:
        if len(structures) < 2:
            return structures
        return [min(structures, key=lambda each: self.fitted(each, np.sqrt(like.variance)).misfit)]


def _other_starts(fit: ModalFit) -> Iterator[Structure]:
    structure = fit.structure
    for start in Start:
        if start is not structure.start and (start is not Start.LATE or any(structure.delays)):
            yield replace(structure, start=start)


def _other_feedthrough(fit: ModalFit) -> Iterator[Structure]:
    """A direct term can stand in for the last sample of a dead time, and the reverse."""
    structure = fit.structure
    other, step = replace(structure, feedthrough=not structure.feedthrough), 1 - 2 * structure.feedthrough
    yield other
    if (delays := tuple(max(delay + step, 0) for delay in structure.delays)) != structure.delays:
        yield replace(other, delays=delays)


def _other_noise(fit: ModalFit) -> Iterator[Structure]:
    """For each output in turn: white noise, noise that forgets, or a drift."""
    structure = fit.structure
    for output, (pole, zero) in enumerate(structure.noise.T):
        zero = zero if pole > zero + 0.01 else 0.8
        kinds = [(0.0, 0.0), (_SLOW_NOISE, min(zero, 0.8)), (1.0, zero)]
        for kind in kinds[:(now := int(pole > 0) + int(pole == 1))] + kinds[now + 1 :]:
            noise = structure.noise.copy()
            noise[:, output] = kind
            yield replace(structure, noise=noise)


def describe(fit):
    s = fit.structure
    modes = " ".join(f"{-1/np.log(abs(p)) if abs(p)<1 else np.inf:.3g}" + (f"@{np.angle(p):.3g}" if p.imag or p.real<0 else "") for p in s.poles)
    return f"n={s.order} [{modes}] d={s.delays} D={int(s.feedthrough)} {s.start.name} noise={s.noise.T.round(3).tolist()} sd={np.sqrt(fit.variance).round(4).tolist()} span={fit.span:.1f}"
