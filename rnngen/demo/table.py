"""The demo's table of final errors and speeds, with a sign test of which method wins."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import binomtest

from rnngen.demo.comparison import PairedRuns

_SIGNIFICANCE = 0.05


def table(comparisons: Sequence[PairedRuns]) -> str:
    seeds, points = comparisons[0].moller.errors.shape
    epochs = points - 1
    rows = [("task", "method", "final E", "quartiles", "wins", "epochs to goal", "us/epoch")]
    for comparison in comparisons:
        moller, hybrid = comparison.moller, comparison.hybrid
        for curves, rival in ((moller, hybrid), (hybrid, moller)):
            low, median, high = np.percentile(curves.final, [25, 50, 75])
            needed = np.median(curves.epochs_to(moller.errors[:, epochs // 2]))
            rows.append(
                (
                    comparison.title if curves is moller else "",
                    curves.label,
                    f"{median:#.3g}",
                    f"{low:#.3g} to {high:#.3g}",
                    f"{(curves.final < rival.final).sum()}/{seeds}",
                    f"{needed:.0f}" if needed < np.inf else f">{epochs}",
                    f"{1e6 * curves.seconds / (seeds * epochs):.0f}",
                )
            )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>>>>", widths, strict=True))
        for row in rows
    ]
    return "\n".join(
        [
            f"Training error E after {epochs} epochs: medians over {seeds} seeds, "
            "both methods from the same weights.",
            f"A seed's goal is the error that Moller's method had at epoch {epochs // 2}.",
            "",
            *lines,
            "",
            *map(sign_test, comparisons),
        ]
    )


def sign_test(comparison: PairedRuns) -> str:
    """Which method ends lower on more seeds than chance would explain."""
    moller, hybrid = comparison.moller.final, comparison.hybrid.final
    wins, losses = int((hybrid < moller).sum()), int((moller < hybrid).sum())
    chance = binomtest(wins, wins + losses).pvalue if wins + losses else 1.0
    winner = "the hybrid wins" if wins > losses else "Moller's method wins"
    outcome = winner if chance < _SIGNIFICANCE else "no clear winner"
    return f"{comparison.title}: {outcome} (hybrid {wins}, Moller {losses}; sign test p = {chance:.2g})."
