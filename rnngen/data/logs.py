"""Recognises logs that are not tables, and says how to make tables of them."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice

from rnngen.data.cells import looks_like_number
from rnngen.errors import DataError
from rnngen.sampling.stamps import is_stamp

Names = Sequence[str]
_PAIR = r"\b([A-Za-z_]\w*) *[:=] *([-+]?[\d.]+(?:[eE][-+]?\d+)?)"


def refuse_other_logs(origin: str, blocks: Iterable[list[str]], names: Names) -> None:
    """Raises advice if the text is a log of name:value pairs, or has a row for each change."""
    head = [*islice(lines := filter(str.strip, chain.from_iterable(blocks)), 100)]
    # A time may stand beside the pairs, but two plain numbers make a table with notes.
    parts = [re.subn(_PAIR, "", line[:1000]) for line in head]
    counts = [n * (sum(map(looks_like_number, re.split(r"[,;\s]", rest))) < 2) for rest, n in parts]
    if 2 * counts.count(0) < len(counts):
        _refuse(f"{origin} is a log of name:value pairs", "pairs", origin, pair=_PAIR, lone=max(counts) < 2)
    separator = max(",;\t", key="".join(head).count)
    words = {name for name in names if not name.isdecimal()}
    rows = ([cell.strip('" ') for cell in line.split(separator)] for line in chain(head, lines))
    named = [*islice((row for row in rows if len(row) > 2 and words & {*row}), 3 * bool(words))]
    if len(named) == 3 and len(held := [n for n, x in enumerate(named[2]) if re.match(r"[-+.\d]", x)]) > 1:
        time, value, *_ = sorted(held, key=lambda n: not is_stamp(named[2][n]))
        columns = time, next(n for n, cell in enumerate(named[2]) if cell in words), value
        cause = f"{origin} has a row for each change of each signal"
        _refuse(cause, "changes", origin, separator=repr(separator), columns=columns)


def refuse_channel_files(paths: list[str], labels_of: Callable[[str], Names], keys: Names) -> None:
    """Raises advice if no file has all the chosen names, but the files have them together."""
    wanted, labels = {key.lower() for key in keys} or {"u", "y"}, list[set[str]]()
    with suppress(DataError):
        labels = [{label.lower() for label in labels_of(path)} for path in paths]
    if wanted <= set().union(*labels) and not any(wanted <= each for each in labels):
        _refuse("the data has a file for each channel", "files", paths)


def _refuse(cause: str, form: str, path: object, **context: object) -> None:
    from rnngen.codegen.render import render_named

    (code,) = render_named(["reshape.py.j2"], "", {"form": form, "path": repr(path), **context})
    raise DataError(f"{cause}, not a table with a column for each signal. This converts it:\n{code.rstrip()}")
