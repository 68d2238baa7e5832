"""Workbooks. As lines of text, a sheet is subject to the same rule as any table."""

import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

from rnngen.data.cells import UNSTORED, as_text
from rnngen.data.table import Dialect, Table
from rnngen.data.text import candidate_tables
from rnngen.errors import DataError, warn

Pick = Callable[[Iterator[Table]], Table]  # chooses among the readings of a source


def read_workbook(origin: str, stream: BinaryIO, dialect: Dialect, pick: Pick) -> Table:
    """The visible sheet that has the columns, unless `dialect` names one."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(stream)
    names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    if (key := dialect.sheet) is not None:
        named = [name for name in book.sheet_names if name.strip().lower() == str(key).strip().lower()]
        if not (names := named or [name for n, name in enumerate(names, 1) if str(n) == str(key)]):
            raise DataError(f"{origin} has no sheet {key!r}. Its sheets are {str(book.sheet_names)[1:-1]}.")
    found, sizes, errors = {}, {}, [(-1, f"{origin} has no visible sheet.")]
    for name in names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        blocks, own = partial(_lines, rows, dialect.decimal), replace(dialect, sep="\t", sheet=name)
        _mark_unstored(stream, name, rows)
        try:
            found[name], sizes[name] = pick(candidate_tables(origin, blocks, own)), len(rows)
        except DataError as error:
            which = f" That is the sheet {name!r}, and no other of {names} has the columns."
            errors.append((len(rows), f"{error}{which * (len(names) > 1)}"))
    if not found:
        raise DataError(max(errors)[1])
    if others := [*found][1:]:
        several = f"{origin}: the sheets {[*found]} all have the columns."
        # Beside a far longer sheet, the first may be a summary.
        if 10 * sizes.get(names[0], 0) < max(sizes[name] for name in others):
            raise DataError(f"{several} Choose one with --sheet (in Python, sheet=).")
        warn(f"{several} The first is read; --sheet chooses another.")
    return next(iter(found.values()))


def _lines(rows: list[list[Any]], decimal: str | None) -> Iterator[list[str]]:
    def shown(cell: Any) -> str:
        return "" if cell is None else "#N/A" if hasattr(cell, "value") else as_text(cell, decimal)

    for start in range(0, len(rows), 500):
        yield ["\t".join(map(shown, row)) for row in rows[start : start + 500]]


def _mark_unstored(stream: BinaryIO, name: str, rows: list[list[Any]]) -> None:
    """Programs that write formulas store no value, or 0, and leave the computing to a spreadsheet."""
    archive = zipfile.ZipFile(stream) if zipfile.is_zipfile(stream) else None
    if not archive or "xl/workbook.xml" not in archive.namelist():
        return
    uncomputed = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    sheets = (archive.read(part) for part in archive.namelist() if part.startswith("xl/worksheets/"))
    formula = rb"</(\w+:)?f>" + (b"" if uncomputed else rb"(?!<(\w+:)?v>[^<])")
    if not any(re.search(formula, sheet) for sheet in sheets):
        return
    import openpyxl

    sheet: Any = openpyxl.load_workbook(stream, read_only=True)[name]
    sheet.reset_dimensions()
    formulas = [(c.row - 1, c.column - 1) for row in sheet.iter_rows() for c in row if c.data_type == "f"]
    rows += [[] for _ in range(len(rows), formulas[-1][0] + 1 if formulas else 0)]
    width = max([0, *map(len, rows), *(n + 1 for _, n in formulas)])
    rows[:] = [row + [None] * (width - len(row)) for row in rows]
    computed = {n for row, n in formulas if rows[row][n]}
    for row, n in formulas:
        if rows[row][n] is None or (uncomputed and n not in computed):
            rows[row][n] = UNSTORED
