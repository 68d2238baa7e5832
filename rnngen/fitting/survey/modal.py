"""A linear plant as a sum of modes, beside a noise model (Box and Jenkins), fitted by prediction error.

Given the poles, the rest is nearly all linear and is solved for, which is variable projection (Golub and
Pereyra). No order needs a compilation, so many structures can be compared.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from rnngen.fitting.dataset import Dataset, correlation_span
from rnngen.fitting.survey.filters import Targets, lagged, shifted
from rnngen.runtime.arrays import Array

# An error this small beside the scaled outputs is rounding, and no evidence for anything.
_LEAST_VARIANCE = 1e-12
# One this small leaves nothing to explain, whatever its colour.
_EXACT, _RIDGE = 1e-7, 1e-13
# An input that changes at each of its first so many samples was not held before them.
_HELD = 6
# An output with fewer targets could be fitted exactly by chance, so no error below this is believed of it.
FEWEST_TARGETS, _LEAST_SPARSE_VARIANCE = 16, 1e-3


class Start(Enum):
    """What is assumed about the time before each record."""

    REST = auto()  # the first input had held for ever
    FREE = auto()  # any state
    LATE = auto()  # any state, and unknown inputs, so the record counts only once its dead time has passed


@dataclass(frozen=True, eq=False)
class Structure:
    """x(k+1) = poles * x(k) + B u(k - delays), and y = Re(shapes @ x) + D u(k - delays) + level + noise."""

    poles: Array  # complex; one with an imaginary part stands for its conjugate too; exactly 1 integrates
    shapes: Array  # (ny, modes), complex
    delays: tuple[int, ...]
    feedthrough: bool
    start: Start
    # (2, ny): the pole and the zero of each output's noise. Both are 0 if it is white; a pole of 1 drifts.
    noise: Array

    @property
    def pairs(self) -> Array:
        return np.asarray(self.poles.imag != 0)

    @property
    def order(self) -> int:
        return len(self.poles) + int(self.pairs.sum())

    @property
    def coloured(self) -> Array:
        return np.asarray(self.noise.any(axis=0))

    @property
    def counts(self) -> list[int]:
        """Of the numbers that move: the poles', each output's shapes, and each output's noise."""
        outputs = len(self.shapes)
        noise = self.coloured * 2 - (self.noise[0] == 1)
        return [self.order - int((self.poles == 1).sum()), *[self.order * (outputs > 1)] * outputs, *noise]

    def without_modes(self) -> Structure:
        return replace(self, poles=self.poles[:0], shapes=self.shapes[:, :0])

    def white(self) -> Structure:
        return replace(self, noise=np.zeros(self.noise.shape))

    def replacing(self, mode: int, *poles: complex) -> Structure:
        """With these poles, which may be none, in place of one mode."""
        rest = replace(self, poles=np.delete(self.poles, mode), shapes=np.delete(self.shapes, mode, 1))
        shape = self.shapes[:, mode]
        # Two lags take the two directions that the pair had.
        for pole, direction in zip(
            poles, (shape.real + shape.imag, shape.real - shape.imag) if poles[1:] else [shape], strict=False
        ):
            rest = rest.adding(complex(pole), direction)
        return rest

    def adding(self, pole: complex, shape: Array) -> Structure:
        shape = shape if pole.imag else (shape / np.exp(1j * np.angle(shape[np.abs(shape).argmax()]))).real
        poles, shapes = np.append(self.poles, pole), np.column_stack([self.shapes, shape])
        return replace(self, poles=poles, shapes=shapes.astype(complex))


class Experiment:
    """The data as one choice of dead times and start sees it."""

    def __init__(self, data: Dataset, delays: tuple[int, ...], start: Start) -> None:
        self.whole, self.data = data, shifted(data, delays, max(delays) if start is Start.LATE else 0)
        u, records = self.data.u, self.data.records
        self.origin = u[0] if start is Start.REST else u.mean(axis=0)
        self.inputs = np.ascontiguousarray((u - self.origin).T)
        self.targets = [Targets.of(self.data, column) for column in range(data.y.shape[1])]
        self.held = (self.data.weight == 0) & ~np.isnan(self.data.y)
        firsts = [record.start for record in records]
        # A constant drives an integrator's ramp, unless the first input is known to be where it rests.
        self.ramps = start is not Start.REST or bool(np.diff(u[:_HELD], axis=0).all(axis=0).any())
        own = len(records) * (start is not Start.REST)  # each record's free state is a drive of its own
        self.drives = np.vstack([self.inputs, np.ones((int(self.ramps), len(u))), np.zeros((own, len(u)))])
        self.steady, self.kicks = np.zeros((2, len(self.drives), len(records)))
        if own:
            self.kicks[-own:] = np.eye(own)
        else:
            self.steady[: len(self.inputs)] = self.inputs[:, firsts]

    def skipped_misfit(self, variance: Array) -> float:
        """Of the targets that a late start leaves out, as a random walk no steadier than the rest."""
        counts, steps = self._skipped
        return float(counts @ np.log(np.maximum(steps, variance)) / 2)

    @cached_property
    def _skipped(self) -> tuple[Array, Array]:
        parts = zip(self.whole.records, self.data.lengths, strict=True)
        rows = np.concatenate([np.arange(record.start, record.stop - kept) for record, kept in parts])
        known = self.whole.weight[rows] > 0
        steps = np.where(known, np.nan_to_num(self.whole.y[rows + 1] - self.whole.y[rows], nan=1.0), 0)
        return known.sum(axis=0), np.square(steps).sum(axis=0) / np.maximum(known.sum(axis=0), 1)


class ModalFit:
    """The best gains for a structure. `spread` weighs the outputs against each other."""

    def __init__(self, experiment: Experiment, structure: Structure, spread: Array) -> None:
        self.experiment, self.structure, self.spread = experiment, structure, spread
        self._responses = [self._response(pole) for pole in structure.poles]
        shared = sum(len(z) * (1 + np.iscomplexobj(z)) for z in self._responses)
        self._rows = [self._regressors(output) for output in range(len(spread))]
        ends = shared + np.cumsum([len(rows) - 1 - shared for rows in self._rows])
        self._columns = [np.r_[:shared, a:b] for a, b in zip([shared, *ends], ends, strict=False)]
        gram, right = np.zeros((ends[-1], ends[-1])), np.zeros(ends[-1])
        for rows, columns, unit in zip(self._rows, self._columns, spread, strict=True):
            product = rows @ rows.T / unit**2
            gram[np.ix_(columns, columns)] += product[:-1, :-1]
            right[columns] += product[:-1, -1]
        self._gram, self._shared = gram + np.diag(self._ridge(gram)), shared
        self.gains = solved(self._gram, right)
        parts = zip(self._rows, self._columns, strict=True)
        self.innovations = [rows[-1] - self.gains[columns] @ rows[:-1] for rows, columns in parts]
        self._squares = np.array([news @ news for news in self.innovations])
        self.value = float((self._squares / spread**2).sum() / 2)

    @cached_property
    def variance(self) -> Array:
        counts = np.maximum([len(news) for news in self.innovations], 1)
        return np.asarray(
            self._squares / counts
            + np.where(counts < FEWEST_TARGETS, _LEAST_SPARSE_VARIANCE, _LEAST_VARIANCE)
        )

    @cached_property
    def misfit(self) -> float:
        """The negative log likelihood."""
        counts = [len(news) for news in self.innovations]
        return float(
            np.nan_to_num(
                counts @ np.log(self.variance) / 2 + self.experiment.skipped_misfit(self.variance), nan=np.inf
            )
        )

    @cached_property
    def held_misfit(self) -> float:
        """The same for a sample that is held out, in the free run and whatever its level; or 0."""
        return held_misfit(self.errors, self.experiment.held, self.experiment.data.records)

    @cached_property
    def span(self) -> float:
        """How many innovations count as one independent error."""
        if (self.variance < _EXACT).all() and not np.nanvar(self.errors) > _EXACT:
            return 1.0
        return float(
            np.mean([correlation_span(news[:, None]) for news in self.innovations if len(news)] or [1])
        )

    @property
    def n_parameters(self) -> int:
        structure = self.structure
        gauges = structure.order * (len(self.spread) > 1)
        return int(len(self.gains) + sum(structure.counts) - gauges + 2 * np.count_nonzero(structure.delays))

    @cached_property
    def errors(self) -> Array:
        """Of the free run, (T, ny). They are NaN where a target is missing."""
        return np.asarray(self.experiment.data.y - self.outputs.T)

    @cached_property
    def input_gains(self) -> list[Array]:
        return self.by_mode(self.gains)

    def by_mode(self, flat: Array) -> list[Array]:
        """For each mode, its gain from each of its drives."""
        gains, at = [], 0
        for z in self._responses:
            parts = flat[at : (at := at + len(z) * (1 + np.iscomplexobj(z)))]
            gains.append(parts[: len(z)] + 1j * parts[len(z) :] if np.iscomplexobj(z) else parts)
        return gains

    @cached_property
    def states(self) -> list[Array]:
        return [gain @ z for gain, z in zip(self.input_gains, self._responses, strict=True)]

    @cached_property
    def direct(self) -> Array:
        return self.direct_in(self.gains)

    def direct_in(self, flat: Array) -> Array:
        """(ny, nu + 1): the feedthrough, then the level."""
        width = len(self.experiment.inputs)
        direct, used = np.zeros((len(self.spread), width + 1)), 1 + width * self.structure.feedthrough
        direct[:, -used:] = [flat[columns[self._shared :][:used]] for columns in self._columns]
        return direct

    @cached_property
    def outputs(self) -> Array:
        """The free run, (ny, T)."""
        direct = self.direct[:, :-1] @ self.experiment.inputs + self.direct[:, -1:]
        return np.asarray(direct + (self.structure.shapes @ self.states).real if self.states else direct)

    def response_to(self, column: int) -> Array:
        """The part of the free run that one input causes."""
        parts = [gain[column] * z[column] for gain, z in zip(self.input_gains, self._responses, strict=True)]
        direct = np.outer(self.direct[:, column], self.experiment.inputs[column])
        return np.asarray(direct + (self.structure.shapes @ parts).real if parts else direct)

    @cached_property
    def information(self) -> tuple[Array, Array]:
        """J^T J and the gradient, by the gains and then the packed structure."""
        n, outputs = len(self.gains), len(self.spread)
        ends = np.cumsum([n, *self.structure.counts])
        matrix, gradient = np.zeros((ends[-1], ends[-1])), np.zeros(ends[-1])
        for output, (news, unit) in enumerate(zip(self.innovations, self.spread, strict=True)):
            places = np.concatenate(
                [np.arange(*ends[i : i + 2]) for i in (0, 1 + output, 1 + outputs + output)]
            )
            rows = self._slopes(output)
            crossed = self._rows[output][:-1] @ rows.T / unit**2
            matrix[np.ix_(self._columns[output], places)] += crossed
            matrix[np.ix_(places, places)] += rows @ rows.T / unit**2
            gradient[places] -= rows @ news / unit**2
        matrix[:n, :n], matrix[n:, :n] = self._gram, matrix[:n, n:].T
        return matrix, gradient

    def _slopes(self, output: int) -> Array:
        """How the poles, this output's shapes and its noise raise its prediction."""
        structure, targets = self.structure, self.experiment.targets[output]
        moves, noise = [], structure.noise[:, output]
        for shape, pole, slope in zip(structure.shapes[output], structure.poles, self._by_pole, strict=True):
            if pole.imag:
                turned = shape * pole * slope
                moves += [turned.real / abs(pole), -turned.imag]
            elif pole != 1:
                moves.append(shape.real * slope)
        for x in self.states if len(self.spread) > 1 else ():
            moves += [x.real, -x.imag] if np.iscomplexobj(x) else [x]
        rows = targets.whitened(np.reshape(moves, (len(moves), len(self.experiment.data.y))), noise)
        if not noise.any():
            return rows
        by_noise = targets.noise_slopes(self.outputs[output], self.innovations[output], noise)
        return np.vstack([rows, by_noise[int(noise[0] == 1) :]])

    @cached_property
    def _by_pole(self) -> list[Array]:
        experiment, slopes = self.experiment, []
        for pole, x, gain in zip(self.structure.poles, self.states, self.input_gains, strict=True):
            at_rest = self.structure.start is Start.REST and pole != 1
            first = gain @ experiment.steady[: len(gain)] / (1 - pole) ** 2 if at_rest else 0.0
            slopes.append(lagged(x[None], pole, experiment.data.records, first)[0])
        return slopes

    def _response(self, pole: complex) -> Array:
        """The mode's state under each drive alone."""
        experiment = self.experiment
        drives, firsts = experiment.drives, experiment.kicks + (pole != 1 and experiment.steady / (1 - pole))
        if experiment.ramps and pole != 1:
            drives, firsts = (np.delete(each, len(experiment.inputs), 0) for each in (drives, firsts))
        return lagged(drives, pole, experiment.data.records, firsts)

    def _regressors(self, output: int) -> Array:
        """Whitened, with the targets last."""
        structure, experiment = self.structure, self.experiment
        targets, noise, rows = experiment.targets[output], structure.noise[:, output], []
        for shape, z in zip(structure.shapes[output], self._responses, strict=True):
            seen = shape * z if np.iscomplexobj(z) else shape.real * z
            rows += [seen.real, -seen.imag] if np.iscomplexobj(z) else [seen]
        rows += [experiment.inputs] * structure.feedthrough + [np.ones(len(experiment.data.y))]
        whitened = targets.whitened(np.vstack([*rows, experiment.data.y[:, output]]), noise)
        if structure.start is Start.REST or not noise.any():
            return whitened
        return np.vstack([whitened[:-1], targets.noise_starts(noise), whitened[-1]])

    def _ridge(self, gram: Array) -> Array:
        """The noise's own first state has a prior. So a drift is measured from where the records start."""
        ridge = _RIDGE * gram.diagonal() + 1e-30
        if self.structure.start is not Start.REST:
            records, steps = len(self.experiment.data.lengths), len(self.experiment.data.y)
            for output in np.flatnonzero(self.structure.coloured):
                pole, zero = self.structure.noise[:, output]
                precision = max(1 - pole**2, 1 / steps) / max((pole - zero) ** 2, 1e-12)
                ridge[self._columns[output][-records:]] += precision / self.spread[output] ** 2
        return np.asarray(ridge)


def held_misfit(errors: Array, held: Array, records: list[slice]) -> float:
    """The sum over outputs of the log of the held-out errors' spread within each record."""
    total = 0.0
    for column, chosen in zip(errors.T, held.T, strict=True):
        if parts := [part for record in records if len(part := column[record][chosen[record]])]:
            total += (
                np.log(np.mean(np.concatenate([part - part.mean() for part in parts]) ** 2) + _LEAST_VARIANCE)
                / 2
            )
    return float(np.nan_to_num(total, nan=np.inf))


def solved(matrix: Array, right: Array) -> Array:
    unit = np.sqrt(matrix.diagonal())
    return np.asarray((np.linalg.solve(matrix / np.outer(unit, unit), (right.T / unit).T).T / unit).T)
