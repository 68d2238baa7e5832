"""A checked private copy of a caller's training data, and the jobs that point C at it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rnngen.errors import DataError
from rnngen.labels import by_symbols
from rnngen.runtime import arrays
from rnngen.runtime.arrays import Array, Sequences, memory_for
from rnngen.runtime.cache import Library
from rnngen.runtime.padding import Padding
from rnngen.runtime.pieces import Pieces
from rnngen.spec.model import Spec


@dataclass
class Samples:
    """Every sequence's rows, end to end."""

    lengths: list[int]
    u: Array
    target: Array
    scale: Array | None  # roots of the sample weights
    state: Array
    starts: Array = field(init=False)  # each sequence's first row, then the count of rows

    def __post_init__(self) -> None:
        self.starts = np.cumsum([0, *self.lengths], dtype=np.uintp)

    def weights_and_states(self, point: Array, n_weights: int) -> tuple[Array, Array]:
        """The initial states are the point's own, if it has any."""
        w, states = point[:n_weights], point[n_weights:]
        return w, states.reshape(self.state.shape) if states.size else self.state

    def count_targets(self) -> int:
        """Those that are present and have a weight."""
        return int((~np.isnan(self.target) & (self.scale is None or self.scale > 0)).sum())

    def windows(self, firsts: Array, ends: Array, states: Array) -> Samples:
        """These stretches of rows, as sequences of their own."""
        rows = np.concatenate([np.arange(first, end) for first, end in zip(firsts, ends, strict=True)])
        scale = None if self.scale is None else self.scale[rows]
        return Samples((ends - firsts).tolist(), self.u[rows], self.target[rows], scale, states)

    def in_pieces(self, pieces: Pieces) -> Samples:
        """The one sequence as a batch with the same loss."""
        u, target, scale = map(pieces.split, self._rows())
        state = self.state.repeat(pieces.count, axis=0)
        return Samples([pieces.length] * pieces.count, u, target, scale * pieces.owned(), state)

    def padded(self, padding: Padding) -> Samples:
        """The same loss, since the padding has no weight."""
        u, target, scale = map(padding.pad, self._rows())
        return Samples(padding.lengths, u, target, scale, self.state[padding.order])

    def _rows(self) -> tuple[Array, Array, Array]:
        return self.u, self.target, np.ones_like(self.target) if self.scale is None else self.scale


@memory_for("a copy of the data")
def check_samples(spec: Spec, dtype: np.dtype[Any], u: Any, y: Any, weight: Any, state: Any) -> Samples:
    targets = arrays.sequences(by_symbols(y, spec.outputs, "y"), spec.n_outputs, dtype, "y")
    if not len(targets.rows):
        raise DataError("y has no samples")
    targets.require_targets()
    if u is None and not spec.n_inputs:
        inputs = Sequences(np.empty((len(targets.rows), 0), dtype), targets.lengths, targets.form)
    else:
        inputs = arrays.sequences(by_symbols(u, spec.inputs, "u"), spec.n_inputs, dtype, "u")
    targets.require_lengths_of(inputs, "y", "u")
    inputs.require_inputs()
    return Samples(
        targets.lengths,
        inputs.rows.copy(),
        targets.rows.copy(),
        None if weight is None else _scales(weight, targets),
        arrays.finite_states(state, len(targets.lengths), spec.n_state, dtype),
    )


def _scales(weight: Any, targets: Sequences) -> Array:
    """From a weight for each element of y, or one for each step."""
    dtype, name = targets.rows.dtype, "sample_weight"
    parts = weight if targets.form == "list" and isinstance(weight, list | tuple) else [weight]
    columns = [arrays.reals(part, dtype, name) for part in parts]
    per_step = all(part.ndim == (2 if targets.form == "batch" else 1) for part in columns)
    columns = [part[..., None] if per_step else part for part in columns]
    width = 1 if all(part.shape[-1:] == (1,) for part in columns) else targets.rows.shape[1]
    weights = arrays.sequences(columns if parts is weight else columns[0], width, dtype, name)
    weights.require_lengths_of(targets, name, "y")
    weights.require(
        np.isfinite(weights.rows) & (weights.rows >= 0), name, "weights must be finite and not negative"
    )
    return np.broadcast_to(np.sqrt(weights.rows), targets.rows.shape).copy()


class Job:
    """The C description of some sequences. It keeps alive all that it points to."""

    def __init__(self, library: Library, samples: Samples, sequences: range) -> None:
        self._ffi = library.ffi
        self._held: dict[str, Any] = {}
        self.c: Any = library.ffi.new("net_job *")
        first, end = sequences.start, sequences.stop
        self.c.sequences, self.c.steps = end - first, samples.lengths[first]
        if len(set(samples.lengths[first:end])) > 1:
            self.point("starts", samples.starts[first : end + 1] - samples.starts[first], "size_t[]")
        self._rows = slice(samples.starts.item(first), samples.starts.item(end))
        for name in ("u", "target", "scale"):
            if (rows := getattr(samples, name)) is not None:
                self.point(name, rows[self._rows])
        self.point("state", samples.state[first:end])

    def aim_at(self, target: Array) -> None:
        """Takes its own rows of other targets."""
        self.point("target", target[self._rows])

    def point(self, member: str, array: Array, c_type: str = "char[]") -> None:
        self._held[member] = self._ffi.from_buffer(c_type, array)
        setattr(self.c, member, self._held[member])
