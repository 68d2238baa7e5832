"""The report as text for a terminal."""

from collections.abc import Sequence

from rnngen.errors import printable
from rnngen.model import Model
from rnngen.report import tables
from rnngen.report.behaviour_tables import gain_table
from rnngen.report.cautions import all_warnings
from rnngen.report.contents import ReportContents
from rnngen.report.scores import Comparison

_WIDTH = 100


def summary(contents: ReportContents) -> str:
    model = contents.model
    opening = [f"{model.spec.name}: {tables.description(model)}", tables.training_note(model)]
    blocks = [
        [*opening, *tables.findings(model)],
        _lines(tables.search_table(model)),
        [*_lines(tables.assessment_table(contents)), *tables.assessment_notes(contents)],
        _gains(contents),
        _lines(tables.parameter_table(model)),
        [f"Warning: {warning}" for warning in all_warnings(contents)],
    ]
    return "\n\n".join(filter(None, map(_joined, blocks)))


def scores(model: Model, comparisons: Sequence[Comparison]) -> str:
    return _joined([*_lines(tables.score_table(model, comparisons)), tables.scoring_note(comparisons)])


def _gains(contents: ReportContents) -> list[str]:
    """Outputs that do not fit beside the others go in a table below."""
    if (behaviour := contents.behaviour) is None:
        return []
    table, lines = gain_table(contents.model, behaviour), list[str]()
    shown = [0, 1]
    for column in range(2, len(table.header)):
        if shown[-1] > 1 and max(map(len, _lines(table.columns([*shown, column])))) > _WIDTH:
            lines, shown = lines + _lines(table.columns(shown)), [0]
        shown.append(column)
    return [*lines, *_lines(table.columns(shown)), behaviour.note]


def _lines(table: tables.ReportTable | None) -> list[str]:
    if table is None:
        return []
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<" * table.labels + ">" * (len(widths) - table.labels)
    return ["  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in rows]


def _joined(lines: list[str]) -> str:
    return "\n".join(printable(line) for line in lines if line)
