"""Finds error codes and spikes. A plant's real peaks differ from them in that the inputs explain them."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d, median_filter, minimum_filter1d

from rnngen.fitting import splits
from rnngen.fitting.dataset import Dataset, standardised
from rnngen.fitting.survey.modal import ModalFit, Start
from rnngen.fitting.survey.moves import SearchScope
from rnngen.fitting.survey.stepwise import Stepwise
from rnngen.runtime.arrays import Array

# Values are suspect beyond an empty stretch this many times as wide as the rest, and are codes beyond a far
# wider one. Suspects are rare, unless they are all one value, as a sensor that has failed gives.
_APART, _FAR, _RARE = 1.5, 10.0, 0.02
# The log likelihood that a suspect must add to be real, or take away to be false.
_CLEAR = 10.0
_AROUND, _MOST_PIECES, _GLANCE_ORDER = 1500, 4, 4
# A spike is this many times the errors around it and this share of the output's spread, of which the usual
# error is at most the last share.
_SPIKE, _LEAST_SPIKE, _MOST_ERROR = 10.0, 0.25, 0.1
_MOST_CODES = 5
_LONGEST_BRIDGE, _AFTERMATH = 10, 100
_NEIGHBOURS, _SURROUNDINGS = 7, 51


def error_codes(data: Dataset) -> Array:
    """A mask over the columns of u and then y."""
    values, nu = np.hstack([data.u, data.y]), data.u.shape[1]
    found = [_suspects(column) for column in values.T]
    suspect, code_like = (np.column_stack(part) for part in zip(*found, strict=True))
    if not (suspect.any() and nu):
        return np.asarray(suspect & code_like)
    columns, marked = np.flatnonzero(suspect.any(axis=0)), suspect.copy()
    # A pulse in an input and the peak that it causes can only be explained together.
    for group in (*[columns] * (len(columns) > 1), *columns[:, None]):
        inputs, outputs = (
            values[:, part][marked[:, part]] for part in (group[group < nu], group[group >= nu])
        )
        if marked[:, group].any() and not np.isin(inputs[inputs != 0], outputs).any():
            evidence = _evidence(data, marked, group)
            real = evidence > _CLEAR or (
                len(group) == 1 and evidence > -_CLEAR and not code_like[:, group].any()
            )
            marked[:, group] &= not real
    marked[:, nu:] &= code_like[:, nu:]  # The others are left to `spikes`, which has a better model.
    return marked


def without(data: Dataset, marked: Array) -> Dataset:
    """No line stands in for an input's long outage, so the outputs during and just after one are left out."""
    if not marked.any():
        return data
    outages = minimum_filter1d(marked[:, : data.u.shape[1]], _LONGEST_BRIDGE + 1, 0, mode="constant").any(
        axis=1
    )
    blind = maximum_filter1d(
        outages, _AFTERMATH, mode="constant", origin=(_AFTERMATH - _LONGEST_BRIDGE - 1) // 2
    )
    data = _bridged(data, marked)
    spared = data.weight[~blind].any(axis=0).all()
    return without_spikes(data, np.broadcast_to(blind[:, None], data.y.shape)) if spared else data


def _bridged(data: Dataset, marked: Array) -> Dataset:
    """With marked inputs bridged by straight lines, and marked outputs missing."""
    if not marked.any():
        return data
    (in_u, in_y), u = np.hsplit(marked, [data.u.shape[1]]), data.u.copy()
    for column in np.flatnonzero(in_u.any(axis=0)):
        for part, bad in zip(data.split(u[:, column]), data.split(in_u[:, column]), strict=True):
            known, usual = np.flatnonzero(~bad), np.median(data.u[:, column]) if bad.all() else 0.0
            part[bad] = np.interp(np.flatnonzero(bad), known, part[known]) if len(known) else usual
    return without_spikes(replace(data, u=u), in_y)


def without_spikes(data: Dataset, marked: Array) -> Dataset:
    return replace(data, y=np.where(marked, np.nan, data.y), weight=np.where(marked, 0.0, data.weight))


def spikes(data: Dataset, errors: Array) -> Array:
    """A mask over y: errors far above those around them, where the output jumps and the model does not."""
    marked = np.zeros(data.y.shape, bool)
    for column, weight in enumerate(data.weight.T):
        rows = np.flatnonzero(weight)
        y, error = data.y[rows, column], errors[rows, column]
        if len(rows) < _SURROUNDINGS or not np.isfinite(error).all():
            continue
        miss, spread = _jumps(error), y.std()
        places = np.flatnonzero(np.abs(miss) > _LEAST_SPIKE * spread)
        if len(places) and np.median(np.abs(miss)) < _MOST_ERROR * spread:
            # A reading may be a whole step of its converter off, however quiet the rest.
            step = np.diff(np.unique(y)).min(initial=spread)
            usual = np.maximum(
                median_filter(np.abs(np.diff(error, prepend=error[1])), _SURROUNDINGS), step / 4
            )
            lone = (np.abs(miss) > _SPIKE * usual) & (np.abs(_jumps(y - error)) < np.abs(miss) / 8)
            lone &= (_jumps(y) * miss > miss**2 / 2) & (
                np.minimum(_cliffs(y), _cliffs(error)) > 0.75 * np.abs(miss)
            )
            marked[rows[places], column] = lone[places]
    return marked


def _jumps(signal: Array) -> Array:
    return np.asarray(signal - median_filter(signal, _NEIGHBOURS, mode="mirror"))


def _cliffs(signal: Array) -> Array:
    """The lesser of the largest step just before each sample, and the largest just after it."""
    reach = _NEIGHBOURS // 2
    steps = sliding_window_view(np.pad(np.abs(np.diff(signal)), reach, constant_values=np.inf), reach).max(
        axis=1
    )
    return np.asarray(np.minimum(steps[:-reach], steps[reach:]))


def _suspects(values: Array) -> tuple[Array, Array]:
    """Those that stand apart from the rest, and those of them that look like a logger's codes."""
    suspect, code_like = np.zeros((2, len(values)), bool)
    known = values[~np.isnan(values)]
    levels = np.unique(known)
    # Among the distinct values, a code is rare however long the sensor was out.
    for sign, sample in product((1, -1), (known, levels)):
        signed, ordered, apart = sign * values, np.sort(sign * sample), _APART if sample is known else _FAR
        upper = ordered[len(ordered) * 3 // 4 :]
        if len(upper) < 5:
            continue
        with np.errstate(all="ignore"):
            rest = upper[:-1] - ordered[len(ordered) // 4]
            gaps = np.where(rest > 0, np.diff(upper) / rest, 0.0)
        for edge in np.flatnonzero(gaps > apart):
            beyond, count = signed > upper[edge], len(upper) - 1 - edge
            distinct = len(np.unique(upper[edge + 1 :]))
            if count <= max(_RARE * len(ordered), 1) or distinct == 1:
                suspect |= beyond
                code_like |= (
                    beyond
                    & (gaps[edge] > _FAR or 2 * distinct <= count)
                    & (distinct <= _MOST_CODES or gaps[edge] > _FAR**3)
                )
    return suspect, code_like


def _evidence(data: Dataset, marked: Array, group: Array) -> float:
    """That the suspects in these columns are real: the log likelihood that a linear model gains with them."""
    nu, kept = data.u.shape[1], marked.copy()
    kept[:, group] = False
    cuts = splits.around(data, np.flatnonzero(marked[:, group].any(axis=1)), _AROUND, _MOST_PIECES)
    aside, whole = (splits.pieces(_bridged(data, mask), cuts) for mask in (marked, kept))
    if not aside.weight.any(axis=0).all():
        return -np.inf
    (errors, fit), (others, other_fit) = (_glance(part) for part in (whole, aside))
    usual = np.where(aside.weight > 0, 1.0, np.nan)
    ratios = np.nanvar(others * usual, axis=0) / np.nanvar(errors * usual, axis=0)
    peaks = (whole.weight > 0) & (aside.weight == 0)
    if not peaks.any():
        return float(other_fit.misfit - fit.misfit) / other_fit.span if group[0] < nu else -np.inf
    excess = (whole.y - np.nanmedian(aside.y, axis=0))[peaks]
    left = np.abs(errors[peaks]).sum() / np.abs(excess).sum()
    # Chance may explain one episode in part, but not many. A relay's are real, though far from linear.
    episodes = np.count_nonzero(np.diff(peaks.any(axis=1), prepend=False)) / 2
    explained = left < (0.75 if episodes > _MOST_CODES else 0.5 * (ratios > 1 / 4).all())
    return np.inf if explained else -np.inf


def _glance(data: Dataset) -> tuple[Array, ModalFit]:
    """A small model and its errors. It starts at rest, since a free state would explain a first sample."""
    scaled, _, outputs = standardised(replace(data, weight=1.0 * (data.weight > 0)))
    search = Stepwise(scaled, SearchScope(_GLANCE_ORDER, max(data.lengths) // 4, starts=(Start.REST,)))
    fit = search.search(search.first())
    return fit.errors * outputs.scale, fit
