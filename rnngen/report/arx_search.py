"""Fits ARX and FIR models by least squares, and chooses among their orders and dead times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, signal

from rnngen.data import Record
from rnngen.optim.blas import one_thread
from rnngen.report.arx import ArxModel, DifferenceEquation
from rnngen.report.scores import measured, usual_init
from rnngen.runtime.arrays import Array
from rnngen.system import Scaling

Indices = NDArray[np.int64]

_ARX_ORDERS, _FIR_TERMS = (1, 2, 4, 8, 16, 32, 64), (4, 16, 32, 48, 64, 80)
# Past its first lags, a FIR model shares each coefficient among ever more of them, to reach far with few.
_FIR_WIDTHS = np.ceil(1.1 ** (np.arange(max(_FIR_TERMS)) - 16)).astype(np.int64)
_WHITENING_ORDER = 16
# These bound the time and the memory, whatever the data's size.
_MOST_SAMPLES, _PIECE, _MOST_COEFFICIENTS = 200_000, 50_000, 300
_TRIAL_ROWS, _FINAL_ROWS, _TRIAL_SAMPLES, _TRIAL_RECORDS = 3000, 15_000, 30_000, 20


@dataclass(frozen=True)
class _ArxForm:
    order: int  # how many past outputs
    widths: tuple[int, ...]  # how many lags each of an input's coefficients covers
    delays: tuple[int, ...]  # each input's first lag
    from_rest: bool  # whether a record's first samples count, as if all had been still before it

    @property
    def size(self) -> int:
        return 1 + self.order + len(self.widths) * len(self.delays)

    @property
    def reach(self) -> int:
        """The longest lag."""
        return max([self.order, *(delay + sum(self.widths) - 1 for delay in self.delays)])


@dataclass(frozen=True, eq=False)
class _Pooled:
    """The inputs and one output, scaled, with the records end to end."""

    u: Array
    y: Array
    first: Indices  # for each sample, the first of its record

    @cached_property
    def sums(self) -> Array:
        return np.cumsum(self.u.T, axis=1)

    @cached_property
    def unbroken(self) -> Indices:
        """How many measured outputs come right before each sample."""
        samples = np.arange(len(self.y))
        gaps = np.maximum.accumulate(np.where(np.isnan(self.y), samples, -1))
        return np.asarray(samples - np.maximum(gaps + 1, self.first))


def fit_arx(records: Sequence[Record]) -> ArxModel:
    """A series with no input is judged one step ahead, and all else in free run."""
    inputs, outputs = zip(*_excerpt(records), strict=True)
    lengths = [len(part) for part in inputs]
    first = np.repeat(np.cumsum(lengths) - lengths, lengths)
    u, y = np.concatenate(inputs), np.concatenate(outputs)
    with one_thread(), np.errstate(all="ignore"):
        input_scaling, output_scaling = _standard(u), _standard(y)
        u, y = input_scaling.to_inner(u), output_scaling.to_inner(y)
        news = [_news(column, first) for column in u.T]
        equations = []
        for column in np.ascontiguousarray(y.T):
            answer = _news(column, first)
            delays = [_delay(each, answer, max(lengths) // 3, records[0].audio) for each in news]
            equations.append(_best(_Pooled(u, column, first), _forms(delays, max(lengths))))
    return ArxModel(equations, input_scaling, output_scaling)


def _excerpt(records: Sequence[Record]) -> list[tuple[Array, Array]]:
    total = sum(len(record.u) for record in records)
    length = total if total <= _MOST_SAMPLES else _PIECE
    pieces = [
        (record.u[start : start + length], y[start : start + length])
        for record, y in zip(records, map(measured, records), strict=True)
        for start in range(0, len(y), length)
    ]
    return pieces[:: -(-total // _MOST_SAMPLES)]


def _standard(values: Array) -> Scaling:
    known = np.ma.masked_invalid(values)
    spread = np.where(known.max(axis=0) > known.min(axis=0), known.std(axis=0).filled(1), 1.0)
    return Scaling(known.mean(axis=0).filled(0), np.where(spread > 0, spread, 1.0))


def _news(values: Array, first: Indices) -> Array:
    """What a signal's own past does not predict of it."""
    samples, known = np.arange(len(values)), ~np.isnan(values)
    if known.sum() < 2:
        return np.zeros(len(values))
    changes = np.diff(np.interp(samples, samples[known], values[known]), prepend=0) * (samples > first)
    lags = range(min(_WHITENING_ORDER, len(values) // 10 + 1) + 1)
    covariance = np.array([changes[lag:] @ changes[: len(changes) - lag] for lag in lags])
    weights = np.linalg.lstsq(linalg.toeplitz(covariance[:-1]), covariance[1:], rcond=None)[0]
    return np.convolve(changes, np.append(1, -weights))[: len(values)]


def _delay(cause: Array, effect: Array, most: int, audio: bool) -> int:
    """The lag at which an input's news shows most in the output's. Only a recording's can be negative."""
    lags = np.arange(-most * audio, most + 1)
    return int(lags[np.abs(signal.fftconvolve(effect, cause[::-1])[lags + len(cause) - 1]).argmax()])


def _forms(delays: Sequence[int], longest: int) -> list[_ArxForm]:
    shapes = [(order, (1,) * (order + 1)) for order in _ARX_ORDERS]
    shapes += [(0, tuple(_FIR_WIDTHS[:terms].tolist())) for terms in _FIR_TERMS if delays]
    forms = []
    for (order, widths), from_rest in product(shapes, (False, True)):
        # A response begins before its peak.
        early = [delay - len(widths) // 4 for delay in delays]
        late = tuple(lag if delay < 0 else max(lag, 0) for lag, delay in zip(early, delays, strict=True))
        forms += [_ArxForm(order, widths, each, from_rest) for each in ((0,) * len(delays), late)]
    # Whether the first samples count matters only if they are many.
    forms = [form for form in dict.fromkeys(forms) if not form.from_rest or form.reach > longest // 50]
    return [form for form in forms if form.size <= _MOST_COEFFICIENTS and form.reach < longest]


def _best(data: _Pooled, forms: Sequence[_ArxForm]) -> DifferenceEquation:
    """Each form is fitted without the last quarter, run on all, and judged by the information criterion."""
    inputs, known = data.u.shape[1], np.flatnonzero(~np.isnan(data.y))
    mean = DifferenceEquation(0.0, np.empty(0), np.empty((0, inputs)), np.zeros(inputs, np.int64))
    if not len(known):
        return mean
    runs = list(_trial_runs(data, known))
    earlier = known[: len(known) * 3 // 4]
    shuffled = np.random.default_rng(0).permutation  # so that the first few are a fair sample
    earlier, known = shuffled(earlier), shuffled(known)

    def error(equation: DifferenceEquation) -> float:
        total = sum(_squared_error(equation, data, run) for run in runs)
        return total if total < np.inf else np.inf

    trials = {form: equation for form in forms if (equation := _solved(data, form, earlier, _TRIAL_ROWS))}
    for form in sorted(trials, key=lambda f: error(trials[f]) * len(known) ** (f.size / len(known))):
        # An integrator's pole falls on either side of 1. It may grow e-fold over all the data, and no more.
        fits = (_solved(data, form, known, _FINAL_ROWS), trials[form])
        if bounded := [fit for fit in fits if fit and fit.radius < 1 + 1 / len(data.y)]:
            return min(*bounded, mean, key=error)
    return mean


def _trial_runs(data: _Pooled, known: Indices) -> Iterator[slice]:
    """Some records with this output, the last among them. Of a long one, only the end."""
    starts = np.unique(data.first[known])[::-1]
    starts = starts[:: len(starts) // _TRIAL_RECORDS + 1]
    for start, end in zip(
        starts, known[np.searchsorted(data.first[known], starts, "right") - 1] + 1, strict=True
    ):
        yield slice(max(start, end - _TRIAL_SAMPLES // len(starts)), end)


def _squared_error(equation: DifferenceEquation, data: _Pooled, run: slice) -> float:
    y = data.y[run]
    init = usual_init(len(y))
    errors = (equation.run(data.u[run], y[:init] if data.u.size else y) - y)[init:]
    return float(np.square(errors[~np.isnan(y[init:])]).sum())


def _solved(data: _Pooled, form: _ArxForm, rows: Indices, most: int) -> DifferenceEquation | None:
    """Least squares on up to `most` of these samples. None if too few have the past that the form needs."""
    age = rows - data.first[rows]
    usable = (data.unbroken[rows] >= np.minimum(form.order, age)) & (form.from_rest | (age >= form.reach))
    if len(rows := np.sort(rows[usable][:most])) < 2 * form.size:
        return None
    first, edges, widths = data.first[rows, None], np.cumsum((0, *form.widths)), np.array(form.widths)
    columns = [np.ones((len(rows), 1)), data.y[np.maximum(rows[:, None] - 1 - np.arange(form.order), first)]]
    for u, sums, delay in zip(data.u.T, data.sums, form.delays, strict=True):
        ends = rows[:, None] - delay - edges
        totals = sums.take(np.maximum(ends, first), mode="clip") + np.minimum(ends - first, 0) * u[first]
        columns.append((totals[:, :-1] - totals[:, 1:]) / widths)
    regressors = np.hstack(columns)
    # The ridge only keeps idle or twin inputs from making this singular.
    gram = regressors.T @ regressors + 1e-12 * len(rows) * np.eye(form.size)
    if not np.isfinite(gram).all():
        return None
    constant, feedback, shared = np.split(
        np.linalg.solve(gram, data.y[rows] @ regressors), [1, 1 + form.order]
    )
    taps = np.repeat(shared.reshape(len(form.delays), len(widths)) / widths, widths, axis=1).T
    return DifferenceEquation(float(constant[0]), feedback, taps, np.array(form.delays, np.int64))
