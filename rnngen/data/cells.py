"""Takes cells of text; gives float64 numbers, with NaN for a missing one, or an error with its place."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from rnngen.errors import DataError

Floats = NDArray[np.float64]

_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "+nan", "-nan", "null", "none", "-", "--"}
# Wider than what is read, so that a badly written first sample is refused, never skipped as a heading.
_NUMBER_LIKE = re.compile(r"[-+−(]?([.,]?\d[\d.,．，'\s]*([ed][-+]?\d+)?[-)%]?|inf|infinity)", re.IGNORECASE)
_FRACTION = {mark: re.compile(rf"\s*[-+−]?\d*[{mark}]\d+([eEdD][-+]?\d+)?\s*") for mark in ".,"}
_SMALL_INTEGER = re.compile(r"\s*[-+−]?\d{1,3}\s*")
_FLAGS = {"false": 0.0, "true": 1.0}
_MAYBE_THOUSANDS = re.compile(r"\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*")
_FORTRAN_AND_TYPESET = str.maketrans("dD−", "ee-")


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def looks_like_number(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell.strip()) is not None


def proves_mark(cell: str, mark: str) -> bool:
    """Whether `mark` can only be a decimal mark in this cell: true of 1,5 and false of 1,500."""
    return bool(_FRACTION[mark].fullmatch(cell)) and not _MAYBE_THOUSANDS.fullmatch(cell)


def may_group_thousands(cells: Sequence[str]) -> int | None:
    """If the cells are all like 950 or 1.020, and there are both, the position of the first with a point."""
    others = [
        n for n, cell in enumerate(cells) if not _SMALL_INTEGER.fullmatch(cell) and not is_missing(cell)
    ]
    pointed = all("." in cells[n] and _MAYBE_THOUSANDS.fullmatch(cells[n]) for n in others)
    return others[0] if others and pointed and any(map(_SMALL_INTEGER.fullmatch, cells)) else None


class ColumnParser:
    """Parses one column, block by block, and holds it to one decimal mark."""

    def __init__(self, table_has_decimal_commas: bool = False) -> None:
        self._usual_mark = "," if table_has_decimal_commas else "."
        self._mark: str | None = None

    def learn(self, cells: Sequence[str]) -> None:
        """Take the column's decimal mark from the first cell that proves one, if it is still open."""
        if self._mark is None:
            joined = "".join(cells)
            marks = [mark for mark in ".," if mark in joined]
            self._mark = next((mark for cell in cells for mark in marks if proves_mark(cell, mark)), None)

    def parse(self, cells: Sequence[str], place: Callable[[int], str]) -> Floats:
        from fastnumbers import try_array

        self.learn(cells)
        plain = cells
        if (self._mark or self._usual_mark) == ",":
            # The swap makes a stray point fail, as a stray comma does among points.
            plain = [cell.replace(".", "?").replace(",", ".") for cell in cells]
        values: Floats = try_array(plain, dtype=np.float64, on_fail=math.nan)
        for row in np.flatnonzero(np.isnan(values)).tolist():
            if (flag := _FLAGS.get(cells[row].strip().lower())) is not None:
                values[row] = flag
            elif not is_missing(cells[row]):
                try:
                    values[row] = float(plain[row].translate(_FORTRAN_AND_TYPESET).replace("_", "?"))
                except ValueError:
                    raise DataError(
                        f"{place(row)}: {cells[row].strip()[:60]!r} {_fault(cells[row])}"
                    ) from None
        return values


def _fault(cell: str) -> str:
    if _MAYBE_THOUSANDS.fullmatch(cell):
        return (
            f"could mean {cell.strip().replace(',', '.')} or {re.sub('[.,]', '', cell.strip())}. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    if any(proves_mark(cell, mark) for mark in ".,"):
        return "has another decimal mark than the rest of its column. Use the same one throughout."
    if looks_like_number(cell):
        return "is not a plain number. Write it like -1234.5, with no thousands separator or other sign."
    return "is not a number. Correct it, leave a missing output empty, or choose another column."
