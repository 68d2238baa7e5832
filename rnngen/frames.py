"""The labelled columns of pandas and polars frames and Series, Arrow tables, dicts and structured arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnngen.errors import DataError

LabelledColumns = list[tuple[str, NDArray[Any]]]


def columns_of(values: Any) -> LabelledColumns | None:
    """The labelled columns of a frame, or None for anything else. A Series is one, perhaps unlabelled."""
    if isinstance(values, np.ndarray):
        return [(name, values[name]) for name in values.dtype.names] if values.dtype.names else None
    if values is None or isinstance(values, list | tuple | int | float | np.generic | str):
        return None
    if isinstance(values, Mapping) or (hasattr(values, "items") and hasattr(values, "columns")):
        return [(str(label).strip(), _array(column)) for label, column in values.items()]
    import narwhals

    native = narwhals.from_native(values, allow_series=True, pass_through=True)
    if isinstance(native, narwhals.Series):
        name = native.name if isinstance(native.name, str) else ""
        return [(name.strip(), _array(values if hasattr(values, "isna") else native.to_numpy()))]
    if isinstance(native, narwhals.LazyFrame):
        native = native.collect()
    if isinstance(native, narwhals.DataFrame):
        return [(column.name.strip(), column.to_numpy()) for column in native.iter_columns()]
    return None


def is_frame(values: Any) -> bool:
    """Whether this is one frame, as opposed to a collection of frames or paths."""
    structured = isinstance(values, np.ndarray) and bool(values.dtype.names)
    return structured or hasattr(values, "items") or hasattr(values, "to_numpy") or hasattr(values, "schema")


def index_of(values: Any) -> LabelledColumns:
    """The levels of a pandas index that could be the time: all but bare numbers. A dict has its Series'."""
    if isinstance(values, Mapping):
        first, *others = [each for each in map(index_of, values.values()) if each] or [[]]
        if any(not np.array_equal(other[0][1], first[0][1]) for other in others):
            raise DataError("the Series have different indexes. Join them in one DataFrame first.")
        return first
    index: Any = getattr(values, "index", None)
    levels = [index.get_level_values(n) for n in range(getattr(index, "nlevels", 0))]
    levels = [level.to_timestamp() if hasattr(level, "to_timestamp") else level for level in levels]
    return [(str(x.name or "index"), _array(x)) for x in levels if x.dtype.kind in "mMO" or x.name]


def _array(column: Any) -> NDArray[Any]:
    """A column as an array, with NaN for what pandas or a mask calls missing, and zoned times in UTC."""
    try:
        array = np.asarray(column.values if hasattr(getattr(column, "dtype", None), "tz") else column)
    except ValueError:  # it is ragged, and may never be chosen
        array = np.fromiter(column, object)
    if np.ma.isMaskedArray(column):
        return np.where(column.mask, np.nan, array)
    if array.dtype == object and hasattr(column, "isna"):
        return np.where(column.isna(), np.nan, array)
    return array
