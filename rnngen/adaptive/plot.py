"""Plots the prediction gain over time."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from rnngen.adaptive.gain import Score
from rnngen.pictures import save_picture


def draw(score: Score, names: Sequence[str], path: Path) -> None:
    samples, recent, overall = score.all.history()
    figure = Figure(figsize=(8, 4), dpi=130, layout="constrained")
    axes = figure.add_subplot(xlabel="sample", ylabel="prediction gain (dB)")
    for i, name in enumerate(names):
        text = " " + name.replace("$", r"\$")
        axes.plot(samples, overall[:, i], color=f"C{i}", label=f"{text}, so far")
        axes.plot(samples, recent[:, i], ":", color=f"C{i}", label=f"{text}, recent")
        if score.wild[i]:
            label = f"{text}, so far, without {score.wild[i]} wild"
            axes.plot(samples, score.inliers.history()[2][:, i], "--", color=f"C{i}", label=label)
    axes.grid(alpha=0.3)
    axes.legend()
    save_picture(figure, path)
