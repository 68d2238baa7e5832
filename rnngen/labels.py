"""The one rule that matches labelled data to a model's signals: by name, or an error."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rnngen.errors import DataError
from rnngen.frames import columns_of

UNIT = r"\s*[(\[].*[)\]]"
_INDEX = r"\[\d+\]"


def plain(name: str) -> str:
    """One spelling for the µ, é or ₁ that keyboards and systems each encode in their own way."""
    return " ".join(unicodedata.normalize("NFKC", name).split())


def matching(name: str, labels: Sequence[str]) -> list[int]:
    """The labels closest to a name: as typed, in any case, as a matrix's columns, or with a unit added."""
    name, labels = re.escape(plain(name)), [*map(plain, labels)]
    for pattern in (name, f"(?i){name}", name + _INDEX, f"(?i){name}{_INDEX}", f"(?i){name}{UNIT}"):
        fits = re.compile(pattern).fullmatch
        if found := [n for n, label in enumerate(labels) if fits(label)]:
            return found
    return []


class Placeholders(tuple[str, ...]):
    """The names of signals that came without any. Unlike real names, they bind no label."""


def placeholders(letter: str, count: int) -> Placeholders:
    return Placeholders([letter] if count == 1 else [f"{letter}{n + 1}" for n in range(count)])


def order(labels: Sequence[str], names: Sequence[str], role: str, binding: bool = True) -> list[int]:
    """Where each name stands among the labels.

    Names that are not `binding`, such as a spec's symbols, may be absent. The columns then go by position,
    unless a label shows that to be wrong. Placeholders and column numbers never bind.
    """
    if tuple(labels) == tuple(names):
        return [*range(len(names))]
    found = [matching(name, labels) for name in names]
    for name, places in zip(names, found, strict=True):
        if len(places) > 1 and binding:
            raise DataError(f"{role} has more than one column named {name}")
    places = [each[0] for each in found if len(each) == 1]
    if len(set(places)) == len(names):
        return places
    unnamed = isinstance(names, Placeholders) or all(map(str.isdecimal, names))
    in_place = len(labels) == len(names) and all(n in each for n, each in enumerate(found) if each)
    if _are_positions(labels, len(names)) or (in_place and (unnamed or not binding)):
        return [*range(len(names))]
    raise DataError(
        f"{role} needs the columns {', '.join(names)}, but has {', '.join(labels[:100])}. "
        "Rename them or, in Python, give an array to go by position."
    )


def permutation(labels: Sequence[str], names: Sequence[str], role: str) -> list[int]:
    """The order that puts columns under these names, if those are their labels in another order."""
    return order(labels, names, role, binding=False) if len(labels) == len(names) else [*range(len(labels))]


def labelled(values: Any, names: Sequence[str] = ()) -> list[tuple[str, Any]] | None:
    """Each label with its values, or None if there are no labels.

    A pandas Series whose index holds text is one row, unless only a column could fit the `names`.
    """
    if hasattr(values, "_asdict"):
        return [(label, np.asarray(value)) for label, value in values._asdict().items()]
    row = hasattr(values, "iloc") and values.ndim == 1 and len(values) and isinstance(values.index[0], str)
    if row and (
        len(names) > 1 or len(values) == 1 or any(matching(n, [*map(str, values.index)]) for n in names)
    ):
        return [(str(label), np.asarray(value)) for label, value in values.items()]
    columns = columns_of(values)
    return columns if columns and any(label for label, _ in columns) else None


def labels_of(values: Any) -> tuple[str, ...] | None:
    """The names that data brings with it. Those of a list are its first member's."""
    first = values[0] if isinstance(values, list | tuple) and values else values
    labels = tuple(label for label, _ in labelled(first) or ())
    usable = labels and len(set(labels)) == len(labels) and not _are_positions(labels, len(labels))
    return labels if usable else None


def by_name(values: Any, names: Sequence[str], role: str, binding: bool = True) -> Any:
    """Labelled data as an array with a column for each name. Anything else is returned as it is."""
    if isinstance(values, list | tuple) and not hasattr(values, "_asdict"):
        # A long list of plain rows must not be walked.
        if values and (type(values[0]) in (list, tuple) or np.isscalar(values[0])):
            return values
        return [by_name(part, names, role, binding) for part in values]
    if not names or (columns := labelled(values, names)) is None:
        return values
    return stacked(columns, names, role, binding)


def stacked(columns: list[tuple[str, Any]], names: Sequence[str], role: str, binding: bool = True) -> Any:
    """The named ones among labelled columns, as one array."""
    chosen = [columns[n] for n in order([label for label, _ in columns], names, role, binding)]
    arrays = [column for _, column in chosen]
    for label, array in chosen:
        if array.dtype.kind not in "biufO":
            raise DataError(f"{role} must hold real numbers, but its column {label} is of type {array.dtype}")
    if len({array.shape for array in arrays}) > 1:
        shapes = ", ".join(f"{c[0]} has {a.shape}" for c, a in zip(chosen, arrays, strict=True))
        raise DataError(f"the columns of {role} must have one shape, but {shapes}")
    return np.hstack(arrays) if arrays[0].ndim == 2 else np.stack(arrays, axis=-1)


def by_symbols(values: Any, signals: Mapping[str, int], role: str) -> Any:
    """Orders labelled data by a spec's inputs or outputs. A list's members are matched to its first."""
    if type(values) is np.ndarray and not values.dtype.names:
        return values
    return by_name(values, symbols(signals) or labels_of(values) or (), role, binding=False)


def symbols(signals: Mapping[str, int]) -> tuple[str, ...]:
    """A name for each column of a spec's signals. A lone signal, such as u, says nothing of their order."""
    columns = [
        name if size == 1 else f"{name}[{n + 1}]" for name, size in signals.items() for n in range(size)
    ]
    return tuple(columns) if len(signals) > 1 else ()


def _are_positions(labels: Sequence[str], count: int) -> bool:
    """Whether the labels only count the columns, as pandas and polars do for a bare array."""
    return [label.removeprefix("column_") for label in labels] == [*map(str, range(count))]
