"""The reference outputs, loss and derivatives of a spec on given data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rnngen.errors import DataError
from rnngen.oracle.hyperdual import Array, HyperDual, linear, times
from rnngen.oracle.interpreter import Interpreter
from rnngen.spec.model import Spec

# Directions go through in chunks of about this many elements, each direction being as long as the weights.
_CHUNK_ELEMENTS = 1 << 23


@dataclass(frozen=True)
class Simulation:
    """`outputs` is (samples, ny), one sequence after another; `state` is (sequences, n_state), at the end."""

    outputs: Array
    state: Array
    value: float


@dataclass(frozen=True)
class Derivatives(Simulation):
    """The last axis of each derivative runs over the directions.

    `jacobian` is that of sqrt(weight) * outputs, (samples * ny, directions), and `gnvp` is J^T J v with
    that J, whatever the loss.
    """

    gradient: Array
    hvp: Array
    gnvp: Array
    jacobian: Array


class Problem:
    """A spec with its data, each (T, n), (batch, T, n) or a list of (T_i, n).

    A NaN target is missing, and without `y` all are. `state` is (n_state,) or (sequences, n_state). With
    `train_state` it is not used: the vector `w` is the weights, then each sequence's initial state.
    `dtype` is the precision of the arithmetic.
    """

    def __init__(
        self,
        spec: Spec,
        u: Any,
        y: Any = None,
        sample_weight: Any = None,
        state: ArrayLike | None = None,
        train_state: bool = False,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.spec = spec
        self._dtype = np.dtype(dtype)
        self._train_state = train_state
        self._u, self._lengths = self._stack("u", u, spec.n_inputs)
        self._y = self._per_output("y", y, np.nan)
        self._weight = np.where(np.isnan(self._y), 0, self._per_output("sample_weight", sample_weight, 1))
        shape = len(self._lengths), spec.n_state
        self._state = np.zeros(shape, dtype) if state is None else np.asarray(state, dtype)
        if self._state.shape not in (shape, shape[1:]):
            raise DataError(f"state has shape {self._state.shape}; expected {shape[1:]} or {shape}")
        self._state = np.broadcast_to(self._state, shape)
        self.size = spec.n_weights + (self._state.size if train_state else 0)

    def simulate(self, w: ArrayLike) -> Simulation:
        return self._sweep(HyperDual(self._rows("w", w)))

    def differentiate(self, w: ArrayLike, v: ArrayLike, directions: ArrayLike | None = None) -> Derivatives:
        """Every derivative at `w`, with products taken along `v`.

        Given `directions` D, of shape (count, size), the results are D g, D H v, D J^T J v and J D^T, at a
        cost in proportion to the count. The default is the identity.
        """
        w, v = self._rows("w", w), self._rows("v", v)
        rows = (
            np.eye(self.size, dtype=w.dtype) if directions is None else self._rows("directions", directions)
        )
        chunk = max(1, _CHUNK_ELEMENTS // max(1, self.size))
        results = [self._sweep(HyperDual(w, rows[n : n + chunk], v)) for n in range(0, len(rows), chunk)]
        if not results:
            return self._sweep(HyperDual(w))
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(result, name) for result in results], axis=-1)
            for name in ("gradient", "hvp", "gnvp", "jacobian")
        }
        return replace(results[0], **joined)

    def _sweep(self, w: HyperDual) -> Derivatives:
        """One pass over the data. The parts of `w` are (directions, size)."""
        count = 0 if w.a is None else len(w.a)
        outputs, along_v = np.zeros_like(self._y), np.zeros_like(self._y)
        jacobian = np.zeros((*self._y.shape, count), self._dtype)
        final = np.empty(self._state.shape, self._dtype)
        value, gradient, hvp = 0.0, np.zeros(count, self._dtype), np.zeros(count, self._dtype)
        starts = np.cumsum(self._lengths) - self._lengths
        with np.errstate(all="ignore"):
            for length in np.unique(self._lengths):
                group = np.flatnonzero(self._lengths == length)
                interpreter = Interpreter(self.spec, *self._split(w, group))
                for k in range(length):
                    rows = starts[group] + k
                    y, loss = interpreter.step(self._u[rows], self._y[rows], self._weight[rows])
                    outputs[rows] = y.x[0, :, 0]
                    value += float(loss.x.sum())
                    if y.a is not None and y.b is not None:
                        jacobian[rows], along_v[rows] = np.moveaxis(y.a[:, :, 0], 0, -1), y.b[0, :, 0]
                    for accumulated, part in ((gradient, loss.a), (hvp, loss.ab)):
                        if part is not None:
                            accumulated += part.sum(axis=(1, 2, 3))
                final[group] = interpreter.carried().x[0, :, 0]
            root = np.sqrt(self._weight)
            jacobian = times(jacobian, root[..., None]).reshape(outputs.size, count)
            gnvp = times(along_v, root).ravel() @ jacobian
        return Derivatives(outputs, final, value, gradient, hvp, gnvp, jacobian)

    def _split(self, w: HyperDual, group: Array) -> tuple[HyperDual, HyperDual]:
        """The weights, and the initial states of a group of sequences."""
        n = self.spec.n_weights
        if self._train_state:
            states = linear(lambda part: part[:, n:].reshape(len(part), *self._state.shape), w)
        else:
            states = HyperDual(self._state[None])
        return linear(lambda part: part[:, None, None, :n], w), linear(lambda s: s[:, group, None], states)

    def _rows(self, name: str, value: ArrayLike) -> Array:
        array = np.atleast_2d(np.asarray(value, self._dtype))
        if array.shape[1:] != (self.size,):
            raise DataError(f"{name} has shape {np.shape(value)}; expected {self.size} values in a row")
        return array

    def _stack(self, name: str, data: Any, width: int) -> tuple[Array, Array]:
        """All samples as one array, and each sequence's length."""
        single = len(data) == 0 or np.ndim(data[0]) < 2
        sequences = [np.asarray(sequence, self._dtype) for sequence in ([data] if single else data)]
        for sequence in sequences:
            if sequence.shape[1:] != (width,):
                raise DataError(f"{name} has a sequence of shape {sequence.shape}; expected (T, {width})")
        return np.concatenate(sequences), np.array([len(sequence) for sequence in sequences])

    def _per_output(self, name: str, data: Any, default: float) -> Array:
        if data is None:
            return np.full((len(self._u), self.spec.n_outputs), default, self._dtype)
        samples, lengths = self._stack(name, data, self.spec.n_outputs)
        if not np.array_equal(lengths, self._lengths):
            raise DataError(f"{name} has lengths {lengths.tolist()}, but u has {self._lengths.tolist()}")
        return samples
