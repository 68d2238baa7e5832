"""The changes that the stepwise search tries.

A move gives lists of alternatives. Of each list, only the one that fits best as it comes is refined.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rnngen.fitting.survey.gains import step_responses
from rnngen.fitting.survey.modal import ModalFit, Start, Structure
from rnngen.fitting.survey.scans import delay_scores, promising_modes
from rnngen.runtime.arrays import Array

# Before any pole is known, these lags stand in for the plant.
_PROBE_LAGS = np.exp(-1 / 4.0 ** np.arange(5)).astype(complex)
_SLOW_POLE, _USUAL_ZERO = 0.98, 0.8
_ONSET = 0.05


@dataclass(frozen=True)
class SearchScope:
    """What the search may choose from."""

    most_order: int
    longest_delay: int
    feedthrough: bool = True  # under a prompt controller, it would learn the controller's inverse
    noise: bool = True
    starts: tuple[Start, ...] = tuple(Start)
    drift_modes: bool = True  # on the way to a plant's slow mode, a search may have to pass through one


Move = Callable[[ModalFit, SearchScope], Iterator[list[Structure]]]


def slow_noise(outputs: int) -> Array:
    return np.array([[_SLOW_POLE], [0.0]]).repeat(outputs, 1)


def drifting_noise(outputs: int) -> Array:
    return np.array([[1.0], [_USUAL_ZERO]]).repeat(outputs, 1)


def proposed_delays(empty: ModalFit, scope: SearchScope) -> list[Structure]:
    """None, and the best for the raw signals and for their changes. Feedback or drift misleads the raw."""
    structure, slow = empty.structure, slow_noise(len(empty.spread))
    proposals, columns = {structure.delays}, range(len(structure.delays))
    for noise in (0 * slow, slow) if scope.longest_delay else ():
        scores = (delay_scores(empty, column, _PROBE_LAGS, noise, scope.longest_delay) for column in columns)
        proposals.add(tuple(int(each.argmax()) for each in scores))
    late = [Start.LATE] * (Start.LATE in scope.starts)
    options = [
        (delays, start) for delays in sorted(proposals) for start in [structure.start, *late * any(delays)]
    ]
    return [replace(structure, delays=delays, start=start) for delays, start in options]


def onsets(fit: ModalFit, scope: SearchScope) -> tuple[int, ...]:
    """For each input, where its step responses leave zero. Till then, modes may imitate a dead time."""
    responses = np.abs(step_responses(fit, np.arange(1, scope.longest_delay + 2))).max(axis=1)
    waits = (responses >= _ONSET * responses.max(axis=0)).argmax(axis=0)
    return tuple(np.minimum(fit.structure.delays + waits, scope.longest_delay).tolist())


def grown(fit: ModalFit, scope: SearchScope) -> Iterator[list[Structure]]:
    structure = fit.structure
    if structure.order < scope.most_order:
        (resonance, lag), integrates = promising_modes(fit), (structure.poles == 1).sum() >= len(fit.spread)
        yield [structure.adding(*resonance)]
        yield [structure.adding(*lag)]
        yield [] if integrates else [structure.adding(1 + 0j, lag[1])]


def delayed(column: int, fit: ModalFit, scope: SearchScope) -> Iterator[list[Structure]]:
    structure = fit.structure
    poles = structure.poles if len(structure.poles) else _PROBE_LAGS
    best = int(delay_scores(fit, column, poles, structure.noise, scope.longest_delay).argmax())
    before, now, after = structure.delays[:column], structure.delays[column], structure.delays[column + 1 :]
    for delay in sorted({0, best, now - 1, now + 1} - {now, -1, scope.longest_delay + 1}):
        yield [replace(structure, delays=(*before, delay, *after))]


def other_starts(fit: ModalFit, scope: SearchScope) -> Iterator[list[Structure]]:
    for start in scope.starts:
        if start is not fit.structure.start and (start is not Start.LATE or any(fit.structure.delays)):
            # A wrong start leaves a transient, which the noise model may have taken up.
            other = replace(fit.structure, start=start)
            yield [other, *[other.white()] * bool(other.coloured.any())]


def other_feedthrough(fit: ModalFit, scope: SearchScope) -> Iterator[list[Structure]]:
    """A direct term can stand in for a dead time's last sample, and a false dead time for a direct term."""
    structure = fit.structure
    other, step = replace(structure, feedthrough=not structure.feedthrough), 1 - 2 * structure.feedthrough
    moved = tuple(int(delay) for delay in np.clip(np.add(structure.delays, step), 0, scope.longest_delay))
    for delays in sorted({structure.delays, moved, (0,) * len(moved) if scope.longest_delay else moved}):
        yield [replace(other, delays=delays)]


def other_noise(output: int, fit: ModalFit, scope: SearchScope) -> Iterator[list[Structure]]:
    """White noise, noise that forgets, or a drift."""
    pole, zero = fit.structure.noise[:, output]
    zero = zero if pole > zero + 0.01 else _USUAL_ZERO
    kinds = [(0.0, 0.0), (_SLOW_POLE, min(zero, _USUAL_ZERO)), (1.0, zero)]
    del kinds[int(pole > 0) + int(pole == 1)]
    for kind in kinds:
        noise = fit.structure.noise.copy()
        noise[:, output] = kind
        yield [replace(fit.structure, noise=noise)]


def shrunk(fit: ModalFit, scope: SearchScope) -> Iterator[list[Structure]]:
    """A mode less, and a lag for a resonance."""
    poles = fit.structure.poles
    yield [fit.structure.replacing(mode) for mode in range(len(poles))]
    yield [fit.structure.replacing(mode, abs(pole)) for mode, pole in enumerate(poles) if pole.imag]


def reshaped(fit: ModalFit, scope: SearchScope) -> Iterator[list[Structure]]:
    """An integrator for a slow lag and the reverse, a resonance for a lag, and two lags for a damped pair."""
    swap, slow = fit.structure.replacing, 1 / max(fit.experiment.data.lengths)
    modes = list(enumerate(fit.structure.poles))
    lags = [(mode, pole.real) for mode, pole in modes if not pole.imag and pole.real > 0]
    yield [swap(mode, 1 - slow if pole == 1 else 1) for mode, pole in lags if pole > 1 - 10 * slow]
    yield [swap(mode, pole ** (1.5 - 0.5j)) for mode, pole in lags if pole < 1]
    damped = [
        (mode, abs(pole)) for mode, pole in modes if 0 < np.angle(pole) < -np.log(abs(pole)) and pole.imag
    ]
    yield [swap(mode, radius**0.5, radius**2) for mode, radius in damped]


def of_delays(scope: SearchScope, inputs: int) -> list[Move]:
    return [partial(delayed, column) for column in range(inputs if scope.longest_delay else 0)]


def outline(scope: SearchScope, inputs: int) -> list[Move]:
    return [grown, *of_delays(scope, inputs)]


def every_move(scope: SearchScope, inputs: int, outputs: int) -> list[Move]:
    noises = [partial(other_noise, output) for output in range(outputs * scope.noise)]
    direct = [other_feedthrough] * scope.feedthrough
    return [other_starts, *direct, *noises, shrunk, reshaped, *outline(scope, inputs)]
