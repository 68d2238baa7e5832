"""Turns cells of text into float64 numbers, with NaN for a missing one."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import filterfalse

import numpy as np

from rnngen.errors import DataError
from rnngen.sampling.record import Floats

UNSTORED = "=formula"  # stands for a workbook's formula that has no value
_MISSING = re.compile(r"(?i)|n/?a|n\.a\.|<na>|[-+]?nan|nat|null|none|--?|#(n/?[av]|¡?[a-z/0]+[!?])")
# Wider than what is read, so that a badly written first sample is refused, never skipped as a heading.
_NUMBER_LIKE = re.compile(rf"(?i)[-+−(]?([.,]?\d[\d.,．，'\s]*([ed][-+]?\d+)?[-)%]?|inf|infinity)|{UNSTORED}")
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([,'’\s])\d{3}(\1\d{3})*(\.\d*)?")
_PLAIN = re.compile(r"[-+−]?(\d+(\.\d*)?|\.\d+)([eEdD][-+]?\d+)?")
_AMBIGUOUS = re.compile(r"\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*")
_FLAGS = {"false": 0.0, "true": 1.0}
_SWAP_MARKS, _TO_ASCII = str.maketrans(",.", ".,"), str.maketrans("dD−", "ee-")


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell.strip()) is not None


def looks_like_number(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell.strip()) is not None


def decimal_marks(cell: str) -> str:
    """The marks with which the cell is a number: ".," for 7 and 1,500, and "," for 1,5."""
    forms = {".": cell.strip(), ",": cell.strip().translate(_SWAP_MARKS)}
    return "".join(m for m, form in forms.items() if _PLAIN.fullmatch(form) or _GROUPED.fullmatch(form))


def as_text(cell: object, decimal: str | None) -> str:
    """A cell as text, in which a number's decimal mark cannot pass for a thousands separator."""
    if not isinstance(cell, float):
        return " ".join(str(cell).replace('"', "″").split())
    text = repr(float(cell)).removesuffix(".0")
    return (text + "0" * bool(_AMBIGUOUS.fullmatch(text))).replace(".", decimal or ".")


class NumberParser:
    """Parses one column block by block, with one decimal mark, and refuses to guess whether 1.020 is 1020."""

    def __init__(self, decimal: str | None = None, usual: str = ".", groups_likely: bool = False) -> None:
        self._mark, self._usual, self._groups_likely = decimal, usual, groups_likely
        self._grouping_shown = decimal is not None
        self._marked = self._grouped = ""  # where the first such ambiguous cells stand
        self._least_marked, self._most_whole = math.inf, -1.0
        self._stale = False  # whether earlier blocks were read with the wrong mark

    def parse(self, cells: Sequence[str], place: Callable[[int], str]) -> Floats:
        from fastnumbers import try_array

        if self._mark is None:
            self._learn(cells, place)
        plain = cells
        if (self._mark or self._usual) == ",":
            plain = [cell.replace(".", "\0").replace(",", ".").replace("\0", ",") for cell in cells]
        values: Floats = try_array(plain, dtype=np.float64, on_fail=math.nan)
        if self._mark is None:
            marks = "".join(plain).count(".")
            bare = ["." not in cell for cell in plain] if 0 < marks < len(plain) else not marks
            self._most_whole = np.fmax.reduce(np.abs(values[bare]), axis=None, initial=self._most_whole)
        for row in np.flatnonzero(np.isnan(values)).tolist():
            if not (cell := plain[row].strip()) or is_missing(cells[row]):
                continue
            if grouped := _GROUPED.fullmatch(cell):
                if _AMBIGUOUS.fullmatch(cell):
                    self._grouped = self._grouped or f"{place(row)}: {cells[row].strip()!r}"
                elif grouped[1] == ",":
                    self._grouping_shown = True
                cell = cell.replace(grouped[1], "")
            if not (_PLAIN.fullmatch(cell) or cell.lower() in _FLAGS):
                raise DataError(
                    f"{place(row)}: {cells[row].strip()[:60]!r} {_why_not_a_number(cells[row].strip())}"
                )
            values[row] = _FLAGS[cell.lower()] if cell.isalpha() else float(cell.translate(_TO_ASCII))
        return values

    def restart(self) -> bool:
        """Whether the column must be parsed again, now that a late cell has shown its mark."""
        stale, self._stale = self._stale, False
        return stale

    def require_unambiguous(self) -> None:
        # A writer that gives 950 no decimals would not pad 1.020, and would seldom put 1.025 beside it.
        whole = self._most_whole >= (0 if self._groups_likely else 50 * self._least_marked)
        unproven = self._stale or (self._mark is None and whole)
        if cell := self._grouped * (not self._grouping_shown) or self._marked * bool(unproven):
            cure = "Say which mark is decimal: --decimal . or --decimal , (in Python, decimal=)."
            raise DataError(f"{cell} could have a decimal mark or a thousands separator. {cure}")

    def _learn(self, cells: Sequence[str], place: Callable[[int], str]) -> None:
        marked = [cell for cell in cells if "." in cell or "," in cell]
        proofs = map(decimal_marks, filterfalse(_AMBIGUOUS.fullmatch, marked))
        self._mark = next((marks for marks in proofs if len(marks) == 1), None)
        if self._mark:
            self._stale = bool(self._marked) and self._mark != self._usual
            self._grouped *= not self._stale
        elif self._least_marked and (marked := [*filter(_AMBIGUOUS.fullmatch, marked)]):
            self._marked = self._marked or f"{place(cells.index(marked[0]))}: {marked[0].strip()!r}"
            padded = any(cell.rstrip().endswith("0") for cell in marked)
            least = 0 if padded else min(int(cell.strip(" \t+-−")[:-4]) for cell in marked)
            self._least_marked = min(self._least_marked, least)


def _why_not_a_number(cell: str) -> str:
    if cell == UNSTORED:
        return "has no stored value. Open the workbook in a spreadsheet program, recalculate it and save it."
    if decimal_marks(cell):
        return "has another decimal mark than the rest of its column. Use the same one throughout."
    if looks_like_number(cell):
        return "is not a plain number. Write it like -1234.5, with no other sign."
    return "is not a number. Correct it, leave a missing value empty, or choose another column."
