"""Takes a gain meter; writes the prediction gain over time as a picture."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from rnngen.adaptive.gain import GainMeter
from rnngen.pictures import save_picture


def draw(meter: GainMeter, names: Sequence[str], path: Path) -> None:
    samples, recent, overall = meter.history()
    figure = Figure(figsize=(8, 4), dpi=130, layout="constrained")
    axes = figure.add_subplot(xlabel="sample", ylabel="prediction gain (dB)")
    for i, name in enumerate(names):
        text = " " + name.replace("$", r"\$")
        axes.plot(samples, overall[:, i], color=f"C{i}", label=f"{text}, so far")
        axes.plot(samples, recent[:, i], ":", color=f"C{i}", label=f"{text}, recent")
    axes.grid(alpha=0.3)
    axes.legend()
    save_picture(figure, path)
