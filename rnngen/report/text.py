"""Takes a model and its comparisons; gives the report for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from rnngen.errors import printable
from rnngen.model import Model
from rnngen.report import tables
from rnngen.report.scores import Comparison


def summary(model: Model, linear: Model | None, comparisons: Sequence[Comparison]) -> str:
    opening = [f"{model.spec.name}: {tables.description(model)}", tables.training_note(model)]
    blocks = [
        opening,
        _lines(tables.search_grid(model)),
        _score_lines(model, linear, comparisons),
        _lines(tables.parameter_grid(model)),
        [f"Warning: {warning}" for warning in tables.warnings(model, comparisons)],
    ]
    return "\n\n".join(_joined(block) for block in blocks if block)


def scores(model: Model, comparison: Comparison) -> str:
    return _joined(_score_lines(model, None, [comparison]))


def _score_lines(model: Model, linear: Model | None, comparisons: Sequence[Comparison]) -> list[str]:
    return [*_lines(tables.score_grid(model, comparisons)), tables.scoring_note(comparisons, linear)]


def _lines(grid: tables.Grid | None) -> list[str]:
    if grid is None:
        return []
    rows = [grid.header, *grid.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<" * grid.labels + ">" * (len(widths) - grid.labels)
    return ["  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in rows]


def _joined(lines: list[str]) -> str:
    return "\n".join(printable(line) for line in lines if line)
