"""The report as text for a terminal."""

from collections.abc import Sequence

from rnngen.errors import printable
from rnngen.model import Model
from rnngen.report import tables
from rnngen.report.scores import Comparison


def summary(model: Model, linear: Model | None, comparisons: Sequence[Comparison]) -> str:
    opening = [f"{model.spec.name}: {tables.description(model)}", tables.training_note(model)]
    blocks = [
        _joined(opening),
        _joined(_lines(tables.search_table(model))),
        scores(model, comparisons, linear),
        _joined(_lines(tables.parameter_table(model))),
        _joined([f"Warning: {warning}" for warning in tables.warnings(model, comparisons)]),
    ]
    return "\n\n".join(filter(None, blocks))


def scores(model: Model, comparisons: Sequence[Comparison], linear: Model | None = None) -> str:
    table = tables.score_table(model, comparisons)
    return _joined([*_lines(table), tables.scoring_note(comparisons, linear)])


def _lines(table: tables.ReportTable | None) -> list[str]:
    if table is None:
        return []
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<" * table.labels + ">" * (len(widths) - table.labels)
    return ["  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in rows]


def _joined(lines: list[str]) -> str:
    return "\n".join(printable(line) for line in lines if line)
