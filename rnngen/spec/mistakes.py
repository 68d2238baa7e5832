"""What is wrong with a spec, in words. A `Location` adds where."""

from collections.abc import Iterable, Sequence
from itertools import islice

from rnngen.errors import SpecError, printable
from rnngen.spec.model import Shape


class Mistake(SpecError):
    """A fault in a spec that has not been given its file and line yet."""


def brief(value: object, length: int = 160) -> str:
    """A user's text as one printable line."""
    line = " ".join(str(value).split())
    line = line if len(line) <= length else line[: length - 3] + "..."
    return printable(line)


def listing(names: Iterable[str]) -> str:
    return brief(", ".join(names), 600) or "none"


def suggestion(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the known name nearest to `word`."""
    from difflib import get_close_matches

    by_lower_case = {name.lower(): name for name in islice(known, 2000) if name != word}
    typed = word.lower()[:64]
    # difflib ranks swapped letters low: it would offer `tan` for `tahn`.
    nearest = [name for name in by_lower_case if sorted(name) == sorted(typed)]
    nearest = nearest or get_close_matches(typed, by_lower_case, n=1)
    return f"Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else otherwise


def require_known(keys: Iterable[str], known: Sequence[str], kind: str = "key") -> None:
    for key in keys:
        if key not in known:
            fix = suggestion(key, known, f"The {kind}s are: {listing(known)}.")
            raise Mistake(f"unknown {kind} '{brief(key)}'. {fix}")


def describe(shape: Shape) -> str:
    if len(shape) == 2:
        return f"a {shape[0]} x {shape[1]} matrix"
    return f"a vector of size {shape[0]}" if shape else "a scalar"
