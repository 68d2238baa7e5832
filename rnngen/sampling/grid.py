"""The even grid of sampling instants behind a log's time stamps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnngen.errors import DataError
from rnngen.sampling.record import Floats, Integers

LONGEST_GAP = 10  # samples; a longer one is a pause
_ENDLESS = 1e12  # samples; a pause counts as no longer, so that the sum of many fits an integer
NO_TIME = "To take the rows as they stand, give --no-time (in Python, time=False, or arrays)."
_RESAMPLE = """To put it on a grid, with pandas:
    table = pandas.read_csv(FILE, index_col=TIME)
    table.index = pandas.to_datetime(table.index)  # for seconds, add unit="s"
    table = table.sort_index(kind="stable").resample("1s").last().ffill()  # choose the step
"""


class Grid(NamedTuple):
    slots: Integers  # for each row, the number of its sampling instant
    step: float | None  # None for a single row
    error: float = 0.0  # how far jitter leaves the step in doubt


class _OffGrid(Exception):
    """Holds the number of the first step that does not fit."""


def grid_of(
    times: Floats, place: Callable[[int], str], expected: float | None = None, signal: Floats | None = None
) -> Grid:
    """Fits an even grid to time stamps with jitter and gaps. Any other step is an error at its row.

    A few rows cannot show their own step, and go by the `expected` one if they fit it. A measured
    `signal`, with a value for each row, can tell lost rows from rounded stamps.
    """
    if len(times) < 2:
        return Grid(np.zeros(len(times), np.int64), None)
    order, steps = np.arange(len(times)), np.diff(times)
    if (steps < 0).sum() > (steps > 0).sum():
        order, steps = order[::-1], -steps[::-1]
    backward = order[1:][steps < 0]
    if backward.size:
        order = np.argsort(times, kind="stable")
        steps = np.diff(times[order])
    elif np.ptp(steps) < 0.05 * steps.min() or _are_rounded(steps, None if signal is None else signal[order]):
        step, error = float(steps.mean()), float(np.ptp(steps)) / len(steps)
        if not (expected and len(steps) < LONGEST_GAP):
            return Grid(order, _roundest(step, error), error)  # forwards or backwards, it is its own inverse
    positive = steps[steps > 0]
    # Where most rows are lost, the usual step spans several samples. Rows out of order get no such benefit.
    shares = [0.5] if backward.size else [0.5, 0.1, 0.01]
    guesses = np.quantile(positive, shares, method="lower").tolist() if positive.size else []
    guesses[:2] = sorted(
        guesses[:2], key=lambda guess: -round(abs(_phasors(steps[:10_000], guess).mean()), 1)
    )
    guesses[:0] = [expected] if expected and len(steps) < LONGEST_GAP else []
    faults = []
    for guess in dict.fromkeys(guesses):
        try:
            coarse = 4 * len(positive) < 3 * len(steps) and not backward.size
            counts, step, error = (_coarse if coarse else _jittered)(steps, guess)
        except _OffGrid as misfit:
            faults.append((misfit.args[0], guess))
        else:
            # Two runs that sorting would only swap, as after a clock was set back, are in order already.
            if backward.size == 1 and counts[np.abs(np.diff(order)) > 1].max() > 1:
                break
            slots = np.zeros(len(times), np.int64)
            slots[order[1:]] = np.cumsum(np.minimum(counts, _ENDLESS).astype(np.int64))
            return Grid(slots, _roundest(step, error), error)
    fault, usual = faults[0] if faults else (0, 0)
    if backward.size:
        cause = "the time goes back, as when the clocks change. Log in UTC, or split the file there. "
    elif steps[fault] == 0:
        cause = "the time repeats. Log in UTC if the clocks changed; otherwise delete or average such rows. "
    else:
        cause = f"a time step of {steps[fault]:.6g} fits no grid with steps of {usual:.6g}. {_RESAMPLE}"
    raise DataError(f"{place(int(backward[0] if backward.size else order[fault + 1]))}: {cause}{NO_TIME}")


def _are_rounded(steps: Floats, signal: Floats | None) -> bool:
    """At 60 Hz, stamps with two decimals step by 0.01 and by 0.02, yet keep within a tick or so of a line."""
    tick = np.ptp(steps)
    long = steps > steps.min() + tick / 2
    if not (0 < tick < 1.2 * steps.min() and min(long.sum(), (~long).sum()) > 2 and long.mean() > 0.15):
        return False
    if max(np.ptp(steps[long]), np.ptp(steps[~long])) > tick / 6:
        return False
    if np.ptp(np.cumsum(steps - steps.mean())) > 1.6 * tick:
        return False
    # A logger that loses every fourth row gives the same stamps, but a signal then moves further in a gap.
    moves = np.zeros(len(steps)) if signal is None else np.nan_to_num(np.abs(np.diff(signal)))
    return bool(tick < 0.8 * steps.min() or moves[long].mean() <= 1.25 * moves[~long].mean())


def _jittered(steps: Floats, step: float) -> tuple[Floats, float, float]:
    """How many samples each step spans, the sample time, and its error."""
    counts = np.maximum((steps / step).round(), 1)
    if np.abs(steps / step - counts).max() < 0.05:
        timed = counts <= LONGEST_GAP + 1
    elif (locked := _by_phase(steps, step)) is not None:
        counts, timed = locked, locked <= LONGEST_GAP + 1
    else:
        counts = _by_steps(steps, step)
        timed = counts == counts.min()  # a logger that stalls need not resume in phase
        timed[0] &= abs(steps[0] / step - counts[0]) < 0.25 or timed.sum() == 1
    # With a step that is too fine, anything would pass as a few samples among gaps and pauses.
    short = counts <= LONGEST_GAP + 1
    if not short.any() or counts[short].mean() > 4 or (~short).sum() > max(3, len(steps) / 30):
        raise _OffGrid(int((counts > 1).argmax()))
    # Rows are not lost in the same way many times running. That is another rate.
    if (slower := _window_sums((counts[1:] == counts[:-1]) * (counts[1:] > 1.0), 20) == 20).any():
        raise _OffGrid(int(slower.argmax()) - 19)
    step = float(steps[timed].sum() / counts[timed].sum())
    runs = 1 + (timed[1:] & ~timed[:-1]).sum()  # within a run of samples, jitter cancels
    return counts, step, float(3 * (steps - step * counts)[timed].std() * runs**0.5 / counts[timed].sum())


def _by_phase(steps: Floats, step: float) -> Floats | None:
    """Counts the samples in each step, if the stamps scatter around a steady clock's ticks."""
    from scipy.ndimage import uniform_filter1d

    if not (short := steps < (LONGEST_GAP + 1.5) * step).any():
        return None
    for _ in range(3):
        step *= 1 + np.angle(_phasors(steps[short], step).mean()) / (2 * np.pi) * step / steps[short].mean()
    times = np.cumsum(np.r_[0, steps])
    phase = uniform_filter1d(_phasors(times, step), 31, mode="reflect")
    counts = np.diff(np.round(times / step - np.unwrap(np.angle(phase)) / (2 * np.pi)))
    return counts if counts.min() > 0 and np.abs(phase).mean() > 0.5 and np.abs(phase).min() > 0.15 else None


def _by_steps(steps: Floats, step: float) -> Floats:
    """Counts the samples in each step, if the logger waits after each sample or stamps some late."""
    from scipy.ndimage import median_filter

    for _ in range(2):
        # A late stamp is made up for by the next, where a lost row puts all that follow behind.
        lag = np.cumsum(np.r_[0, steps / step - 1])
        spans = 1 + np.diff(median_filter(lag, 9, mode="nearest"))
        counts = np.maximum(spans.round(), 1)
        usual = counts == counts.min()
        step = steps[usual].mean() / counts.min()
    misfit = np.where(counts <= LONGEST_GAP + 1, spans - counts, 0)
    misfit[0] = 0
    noise = np.diff(steps[usual] / step, prepend=steps[usual][0] / step).std() / 2**0.5
    width = min(len(steps), 100)
    uneven = (_window_sums(np.abs(misfit), width) > 0.11 * max(width, 20)) & (np.abs(misfit) > 0.11)
    other_rate = np.abs(_window_sums(misfit * usual, width)) > max(0.04 * width, 4.5 * noise * width**0.5, 1)
    crowded = spans < 0.55
    crowded[0] = steps[0] == 0  # a logger may take its first sample at once, and the rest on the clock
    if (faulty := crowded | uneven).any():
        raise _OffGrid(int(faulty.argmax()))
    if other_rate.any():  # it changes where the stamps stray furthest from a line
        raise _OffGrid(int(np.abs(np.cumsum(misfit * usual)).argmax()))
    return np.asarray(counts)


def _phasors(times: Floats, step: float) -> NDArray[np.complex128]:
    """Unit vectors, which all point one way if the times lie on a grid of this step."""
    return np.asarray(np.exp(2j * np.pi * (times / step % 1)))


def _coarse(steps: Floats, tick: float) -> tuple[Floats, float, float]:
    """As `_jittered`, for a clock that ticks more slowly than the samples come."""
    ticks = np.flatnonzero(steps)
    gap = steps[ticks] > 1.5 * tick
    sizes = np.diff([-1, *ticks, len(steps)])
    whole = np.concatenate([[False], ~gap[:-1] & ~gap[1:], [False]])  # the ticks that were logged throughout
    if not whole.any():
        raise _OffGrid(int(steps.argmin()))
    usual = np.median(sizes[whole])
    if (faulty := (sizes > usual + 1) | whole & (sizes < usual - 1)).any():
        raise _OffGrid(int([0, *ticks + 1][faulty.argmax()]) % len(steps))
    step = float(steps[ticks][~gap].mean() / sizes[whole].mean())
    lost = np.zeros(len(steps))
    shortfall = np.maximum(2 * usual - sizes[:-1] - sizes[1:], 0)  # in the ticks on either side
    lost[ticks[gap]] = (steps[ticks[gap]] - tick) / step + shortfall[gap]
    return 1 + lost.round(), step, step * float(np.ptp(sizes[whole]) / sizes[whole].sum())


def _window_sums(values: NDArray[Any], width: int) -> Floats:
    """The moving sum of the last `width` values."""
    sums = np.cumsum(values, dtype=np.float64)
    sums[width:] -= sums[:-width].copy()
    return sums


def _roundest(step: float, error: float) -> float:
    """The step or rate with the fewest digits that the stamps allow: 0.1, and not 0.10000003."""
    for digits in range(1, 10):
        for rounded in (float(f"{step:.{digits}g}"), 1 / float(f"{1 / step:.{digits}g}")):
            if abs(rounded - step) <= min(error, 0.01 * step) + 1e-9 * step:
                return rounded
    return step
