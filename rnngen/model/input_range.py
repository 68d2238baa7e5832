"""Warns when new input leaves the range that a model was trained on."""

from collections.abc import Sequence

from rnngen.errors import warn
from rnngen.runtime.arrays import Array

# As a share of the range's width. The peaks of another record of the same noise stay within it.
_OVERSHOOT = 0.25
_ROUNDING = 1e-6  # of a constant input, as by a file in float32
_FEW_ROWS = 32


def warn_if_outside(u: Array, trained: Array, names: Sequence[str]) -> None:
    """`u` and `trained` are in physical units."""
    if not len(u):
        return
    # NumPy takes longer to start on a few rows than Python does to finish.
    few = len(u) <= _FEW_ROWS
    columns = u.T.tolist() if few else u.T
    for name, column, low, high in zip(names, columns, *trained.tolist(), strict=True):
        least, most = (min(column), max(column)) if few else (column.min(), column.max())
        margin = _OVERSHOOT * (high - low) or _ROUNDING * abs(high)
        if least < low - margin or most > high + margin:
            warn(
                f"the input {name} {_extent(least, most, 'is', 'goes')} here, but in training it "
                f"{_extent(low, high, 'was always', 'went')}. The model has not seen such values, so its "
                "predictions may be far off"
            )


def _extent(least: float, most: float, stays: str, moves: str) -> str:
    return f"{stays} {least:.7g}" if least == most else f"{moves} from {least:.6g} to {most:.6g}"
