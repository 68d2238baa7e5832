"""Draws both methods' error curves, with their quartiles over the seeds."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rnngen.demo.comparison import PairedRuns
from rnngen.pictures import save_picture


def draw(comparisons: Sequence[PairedRuns], path: Path) -> None:
    rows = (len(comparisons) + 1) // 2
    figure = Figure(figsize=(10, 0.4 + 3.8 * rows), dpi=130, layout="constrained")
    for place, comparison in enumerate(comparisons, 1):
        axes = figure.add_subplot(rows, 2, place)
        for curves, color, dashes in (
            (comparison.moller, "#d55e00", "--"),
            (comparison.hybrid, "#0072b2", "-"),
        ):
            low, median, high = np.percentile(curves.errors, [25, 50, 75], axis=0)
            epochs = np.arange(median.size)
            axes.fill_between(epochs, low, high, color=color, alpha=0.2, linewidth=0)
            axes.plot(epochs, median, dashes, color=color, label=curves.label)
        axes.set(title=comparison.title, xlabel="epoch", ylabel="training error E", yscale="log")
        axes.margins(x=0.01)
        axes.grid(alpha=0.3)
        axes.legend(loc="upper right")
    seeds = len(comparisons[0].moller.errors)
    figure.suptitle(f"Scaled conjugate gradients: median and quartiles over {seeds} seeds")
    save_picture(figure, path)
