"""How a tracker comes by the names of its signals."""

from collections.abc import Mapping, Sequence
from typing import Any

from rnngen.labels import Placeholders, labels_of, matching, order, symbols

Names = tuple[str, ...]


def arranged(labels: Sequence[str], names: Names | None, signals: Mapping[str, int], role: str) -> list[int]:
    """The order of columns that a user chose: that of any `names` among them, or else of the spec's own."""
    if not names or (isinstance(names, Placeholders) and not any(matching(name, labels) for name in names)):
        names = symbols(signals)
    return order(labels, names, role, binding=False) if names else [*range(len(labels))]


def names_for(values: Any, names: Names | None, signals: Mapping[str, int], role: str) -> Names | None:
    """The signals' names from now on. Those that have none yet take the data's labels."""
    labels = labels_of(values) if not names or isinstance(names, Placeholders) else None
    if labels and (len(labels) == sum(signals.values()) or symbols(signals)):
        return tuple(labels[n] for n in arranged(labels, names, signals, role))
    return names
