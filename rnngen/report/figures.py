"""The report's plots, each an SVG image in a data URL.

No text of the user's is drawn: names stay in the page around the plots, where they are only ever text.
"""

import base64
import io
from contextlib import AbstractContextManager

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, MultipleLocator

from rnngen.model import Training
from rnngen.report.behaviour import Timebase
from rnngen.report.correlation import Correlation
from rnngen.report.dynamics import Complexes
from rnngen.report.scores import Comparison
from rnngen.runtime.arrays import Array

COLOURS = {"measured": "#9aa3ad", "model": "#0b63b6", "linear": "#e69f00", "residual": "#b5382a"}
# A longer signal is drawn as the band between its extremes.
MOST_POINTS = 2400
_BANDS = 800
_CLOSE_UP = 240
_INK = "#4a525b"


def style() -> AbstractContextManager[None]:
    """Every plot is drawn inside this, whatever the user's own Matplotlib settings."""
    ours = {
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#b9c0c8",
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.xmargin": 0,
        "axes.formatter.limits": (-4, 6),
        "grid.color": "#eceff2",
        "svg.hashsalt": "rnngen",
    }
    return matplotlib.style.context(
        ["default", ours | dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), _INK)]
    )


def shows_linear(comparison: Comparison) -> bool:
    """As a band, the linear model's residual would only fill the plot."""
    return comparison.linear is not None and len(comparison.y) <= MOST_POINTS


def overview(comparison: Comparison, column: int) -> str:
    """Measured and predicted outputs above their residuals."""
    figure = _figure(10.5, 3.9)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(2, 1), gridspec_kw={"hspace": 0.14})
    _outputs(top, comparison, column, slice(0, len(comparison.y)))
    residuals = [("residual", comparison.residuals[:, column], 0.8)]
    if shows_linear(comparison):
        theirs = np.where(comparison.scored, comparison.y - comparison.linear, np.nan)[:, column]
        residuals.insert(0, ("linear", theirs, 0.7))
    for role, values, width in residuals:
        _trace(bottom, 0, values, COLOURS[role], width)
    _limit_y_axis(bottom, residuals[-1][1], residuals[0][1])
    for boundary in np.cumsum(comparison.lengths)[:-1] if len(comparison.lengths) <= 50 else ():
        top.axvline(boundary + 0.5, color=_INK, linewidth=0.6, linestyle=":")
    top.set(ylabel="output")
    bottom.set(xlabel="sample", ylabel="residual")
    return _url(figure)


def close_ups(comparison: Comparison, column: int) -> list[tuple[str, str]]:
    """Captions and plots of the stretches with the median and the largest error, if the record is long."""
    count = len(comparison.y) // _CLOSE_UP
    stretches = comparison.residuals[-count * _CLOSE_UP :, column]
    if len(comparison.y) <= MOST_POINTS or np.isnan(stretches).all():
        return []
    stretches = stretches.reshape(count, _CLOSE_UP)
    known = np.flatnonzero(~np.isnan(stretches).all(axis=1))
    ranked = known[np.argsort(np.nanmean(np.square(stretches[known]), axis=1))]
    plots = []
    for caption, number in (
        ("A typical stretch", ranked[len(ranked) // 2]),
        ("The worst stretch", ranked[-1]),
    ):
        figure = _figure(5.2, 2.3)
        first = len(comparison.y) - (count - number) * _CLOSE_UP
        _outputs(axes := figure.subplots(), comparison, column, slice(first, first + _CLOSE_UP))
        axes.set(xlabel="sample", ylabel="output")
        plots.append((caption, _url(figure)))
    return plots


def correlogram(correlation: Correlation) -> str:
    figure = _figure(5.2, 2.0)
    axes = figure.subplots()
    axes.axhspan(-correlation.band, correlation.band, color="#dcebf8", linewidth=0, zorder=0.6)
    colours = np.where(correlation.outside, COLOURS["residual"], COLOURS["model"]).tolist()
    axes.vlines(correlation.lags, 0, correlation.values, colors=colours, linewidth=1.6)
    reach = 1.15 * max(correlation.band, np.abs(correlation.values).max(), 1e-3)
    axes.set(xlabel="lag, in samples", ylabel="correlation", ylim=(-reach, reach), xmargin=0.02)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return _url(figure)


def learning_curve(training: Training) -> str:
    figure = _figure(10.5, 2.7)
    axes = figure.subplots()
    for values, role in ((training.validation_history, "linear"), (training.history, "model")):
        axes.plot(np.arange(1, len(values) + 1), values, color=COLOURS[role], linewidth=1.4)
    known = training.history[np.isfinite(training.history)]
    wide = len(known) and known.min() > 0 and known.max() > 5 * known.min()
    axes.set(xlabel="iteration", ylabel="error (scaled)", yscale="log" if wide else "linear")
    if wide:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if known.max() < 300 * known.min() else (1,)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return _url(figure)


def responses(
    samples: Array, step: Array, angles: Array, response: Complexes, delay: int, timebase: Timebase
) -> str:
    """One output's response to a step in one input, and its gain and phase, all with the dead time."""
    figure = _figure(10.5, 2.3)
    in_time, gain, phase = figure.subplots(1, 3, gridspec_kw={"wspace": 0.32})
    line = {"color": COLOURS["model"], "linewidth": 1.4}
    times = np.append(min(delay, 0) - 0.03 * (samples[-1] + abs(delay)), samples + delay) * timebase.step
    in_time.plot(times, _drawable(np.append(0, step)), drawstyle="steps-post", **line)
    in_time.set(xlabel=f"time, {timebase.unit}", ylabel="response to a unit step")
    in_time.xaxis.set_major_locator(MaxNLocator(5))

    frequencies = angles / (2 * np.pi * timebase.step)
    decibels = _drawable(20 * np.log10(np.abs(response)))
    own = np.degrees(np.unwrap(np.angle(response)))
    own -= 360 * (own[0] > 135)  # a negative gain, or two integrators, lag and do not lead
    gain.semilogx(frequencies, decibels, **line)
    phase.semilogx(frequencies, delayed := own - np.degrees(angles) * delay, **line)
    # A dead time's phase falls without end, and would flatten the rest.
    shown = np.clip(delayed, own.min() - 540, own.max() + 540)
    phase.set_ylim(shown.min() - 10, shown.max() + 10)
    if (span := np.ptp(shown)) > 80:
        phase.yaxis.set_major_locator(MultipleLocator(45 * 2 ** max(np.ceil(np.log2(span / 270)), 0)))
    low, high = gain.get_ylim()
    gain.set_ylim(low - 1, high + 1)  # so that a flat gain does not show its rounding
    for axes, label in ((gain, "gain, dB"), (phase, "phase, degrees")):
        axes.set(xlabel=f"frequency, {timebase.frequency_unit}", ylabel=label)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    return _url(figure)


def _outputs(axes: Axes, comparison: Comparison, column: int, rows: slice) -> None:
    y, predicted = comparison.y[rows, column], comparison.predicted[rows, column]
    _trace(axes, rows.start, y, COLOURS["measured"], 2.6)
    # Among missing samples, a measurement has no neighbour to be joined to.
    gaps = np.isnan(np.pad(y, 1, constant_values=np.nan))
    if len(y) <= MOST_POINTS and len(lone := np.flatnonzero(gaps[:-2] & ~gaps[1:-1] & gaps[2:])):
        axes.plot(rows.start + 1 + lone, y[lone], ".", color=COLOURS["measured"])
    _trace(axes, rows.start, predicted, COLOURS["model"], 1.0)
    _limit_y_axis(axes, y, predicted)


def _trace(axes: Axes, first: int, values: Array, colour: str, width: float) -> None:
    values = _drawable(values)
    if len(values) <= MOST_POINTS:
        axes.plot(first + 1 + np.arange(len(values)), values, color=colour, linewidth=width)
        return
    starts = np.linspace(0, len(values), _BANDS, endpoint=False).astype(int)
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    middles = first + 1 + starts + len(values) / _BANDS / 2
    axes.fill_between(middles, low, high, color=colour, linewidth=0.7 * width)


def _limit_y_axis(axes: Axes, main: Array, other: Array) -> None:
    """A signal that runs away must not flatten the one that matters."""
    main, other = (values[~np.isnan(_drawable(values))] for values in (main, other))
    if len(main) and len(other) and (span := np.ptp(main)):
        low, high = main.min() - 2 * span, main.max() + 2 * span
        bottom, top = axes.get_ylim()
        if other.min() < low or other.max() > high:
            axes.set_ylim(max(bottom, low), min(top, high))


def _drawable(values: Array) -> Array:
    return np.where(np.abs(values) < 1e100, values, np.nan)


def _figure(width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(0.8 / width, 0.45 / height, 1 - 0.25 / width, 1 - 0.2 / height)
    return figure


def _url(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
