"""`online` and its `Learner`, which predicts each sample and then learns from its target."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnngen.errors import DataError, Error, FileError, OptionError
from rnngen.files import PathLike
from rnngen.labels import by_name, symbols
from rnngen.learning import saving
from rnngen.learning.native import NativeLearner
from rnngen.learning.settings import Settings, resolve_settings
from rnngen.locks import fork_safe_lock
from rnngen.runtime import arrays
from rnngen.runtime.arrays import Array, memory_for
from rnngen.runtime.network import Network
from rnngen.runtime.simulator import FEW_BYTES
from rnngen.runtime.weights import per_weight


class DivergenceError(Error):
    """Learning left the finite numbers at `sample`. `outputs` are those of the call's earlier samples."""

    def __init__(self, message: str, sample: int = 0, outputs: Array | None = None) -> None:
        super().__init__(message)
        self.sample, self.outputs = sample, np.empty((0, 0)) if outputs is None else outputs


def online(net: Network, w: ArrayLike | None = None, method: str = "rtrl", **options: Any) -> Learner:
    """A learner that starts from a copy of `w`, or from `net.init()`.

    "rtrl" takes rate, adapt, rho, rate_range and second_order. "ekf" takes p, q, r and factored.
    """
    require_network(net, "online")
    return Learner(
        net, net.init() if w is None else w, resolve_settings(net.spec, net.dtype, method, options)
    )


def require_network(net: object, caller: str) -> None:
    if not isinstance(net, Network):
        raise OptionError(f"{caller} needs a network from rnngen.compile, not {type(net).__name__}")


class Learner:
    """`samples` counts the samples that it has taken. Calls from several threads take turns."""

    def __init__(self, net: Network, w: ArrayLike, settings: Settings) -> None:
        self.net, self.settings, self.samples = net, settings, 0
        self.native = NativeLearner(net, usable_weights(net, w), settings)
        self._learn = self.native.library.functions.net_learn
        self._pointer: Any = self.native.library.ffi.from_buffer
        self._symbols = symbols(net.spec.inputs), symbols(net.spec.outputs)
        self._lock = fork_safe_lock()

    def __repr__(self) -> str:
        return f"<Learner {self.settings.method} of {self.net.spec.name}, after {self.samples} samples>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Learner.from_snapshot, (self.snapshot(),)

    @property
    def w(self) -> Array:
        """A copy of the weights."""
        with self._lock:
            return self.native.fields["w"].take(self.native.places)

    @w.setter
    def w(self, w: ArrayLike) -> None:
        with self._lock:
            self.native.fields["w"][self.native.places] = usable_weights(self.net, w)

    @property
    def state(self) -> Array:
        """A copy of the network's state, as `simulate` takes it."""
        with self._lock:
            return self.native.fields["state"][: self.net.n_state].copy()

    @state.setter
    def state(self, state: ArrayLike) -> None:
        checked = arrays.finite_states(state, 1, self.net.n_state, self.net.dtype)[0]
        with self._lock:
            self.native.fields["state"][: self.net.n_state] = checked

    @property
    def rate(self) -> Array:
        """Each weight's present learning rate."""
        self._require("rtrl", "rate")
        rates = np.zeros(self.net.n_weights, self.net.dtype)
        with self._lock:
            rates[self.native.free] = self.native.fields["rate"][: self.native.count]
        return rates

    @property
    def covariance(self) -> Array:
        """The filter's P, in float64, with zeros for the fixed weights."""
        self._require("ekf", "covariance")
        with self._lock, memory_for("the covariance"):
            matrix = np.zeros((self.net.n_weights, self.net.n_weights))
            matrix[np.ix_(self.native.free, self.native.free)] = self.native.covariance()
        return matrix

    def run(self, u: Any = None, y: Any = None) -> Array:
        """The outputs for u of shape (T, nu), each from before its own update. NaN in y is missing."""
        net, pointer = self.net, self._pointer
        if self._symbols[0]:
            u = by_name(u, self._symbols[0], "u", binding=False)
        if self._symbols[1]:
            y = by_name(y, self._symbols[1], "y", binding=False)
        try:
            inputs, targets = checked_rows(u, y, net.n_inputs, net.n_outputs, net.dtype)
            outputs, steps = np.empty(targets.shape, net.dtype), len(targets)
        except MemoryError as error:
            raise arrays.no_memory("the outputs", error) from error
        read = np.ndarray.tobytes if inputs.nbytes + targets.nbytes < FEW_BYTES else pointer
        with self._lock:
            done = self._learn(self.native.pointer, steps, read(inputs), read(targets), pointer(outputs))
            if done != steps:
                self._fail(done, inputs, targets, outputs)
            self.samples += steps
        return outputs

    def predict(self, u: Any) -> Array:
        """The outputs for the next inputs, before their targets are known. Nothing changes."""
        u = by_name(u, self._symbols[0], "u", binding=False)
        inputs = _rows(u, self.net.n_inputs, self.net.dtype, "u")
        arrays.Sequences(inputs, [len(inputs)], "one").require_inputs()
        with self._lock:
            w, state = self.w, self.state
        outputs: Array = self.net.simulate(w, inputs, state)
        return outputs

    def snapshot(self) -> saving.Snapshot:
        with self._lock:
            return saving.Snapshot(self.net, self.settings, self.samples, self.w, self.native.snapshot())

    @staticmethod
    def from_snapshot(snapshot: saving.Snapshot) -> Learner:
        learner = Learner(snapshot.net, snapshot.w, snapshot.settings)
        learner.samples = snapshot.samples
        learner.native.restore(snapshot.memory)
        return learner

    def restart(self) -> None:
        """Keeps the weights. The state, the rates and the covariance begin again."""
        with self._lock:
            self.native.restart()

    def save(self, path: PathLike) -> None:
        saving.save(self.snapshot(), path, {}, {})

    @staticmethod
    def load(path: PathLike) -> Learner:
        """A saved learner, which goes on exactly where it stopped."""
        with saving.opened(path) as (snapshot, extras, _):
            if extras:
                raise FileError(f"{path} holds a tracker, which scales its signals: use rnngen.Tracker.load")
            return Learner.from_snapshot(snapshot)

    def _fail(self, done: int, inputs: Array, targets: Array, outputs: Array) -> None:
        if done < 0:
            require_samples(inputs, targets)
        self.samples += done
        self.restart()
        advice = "a lower rate" if self.settings.method == "rtrl" else "a lower p or q, or a higher r"
        if self.settings.method == "ekf" and self.net.spec.losses:
            advice += "; the filter also needs a loss that is never negative"
        raise DivergenceError(
            f"learning diverged at sample {self.samples} (counted from 0). The last finite weights are kept. "
            f"Scale the signals to about 1, as rnngen.adapt does, or try {advice}.",
            self.samples,
            outputs[:done],
        )

    def _require(self, method: str, name: str) -> None:
        if self.settings.method != method:
            raise AttributeError(f"only a learner with method={method!r} has a {name}")


def checked_rows(u: Any, y: Any, nu: int, ny: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """Inputs and targets of one length. With no y, every target is missing."""
    if u is None:
        if nu or y is None:
            raise DataError(f"this learner needs u, of shape (steps, {nu})" if nu else "this learner needs y")
        targets = _rows(y, ny, dtype, "y")
        return np.empty((len(targets), 0), dtype), targets
    inputs = _rows(u, nu, dtype, "u")
    targets = np.full((len(inputs), ny), np.nan, dtype) if y is None else _rows(y, ny, dtype, "y")
    if len(inputs) != len(targets):
        raise DataError(f"y has {len(targets)} steps, but u has {len(inputs)}")
    return inputs, targets


def _rows(values: Any, width: int, dtype: np.dtype[Any], name: str) -> Array:
    rows = arrays.reals(values, dtype, name)
    if rows.ndim == 2 and rows.shape[1] == width:
        return rows
    if rows.ndim < 2 and width and (width == 1 or rows.size in (0, width)):
        return rows.reshape(-1, width)
    hint = "; it seems to be transposed" * (rows.ndim == 2 and len(rows) == width)
    raise DataError(f"{name} must be one sequence, of shape (steps, {width}), not {rows.shape}{hint}")


def require_samples(inputs: Array, targets: Array) -> None:
    arrays.Sequences(inputs, [len(inputs)], "one").require_inputs()
    arrays.Sequences(targets, [len(targets)], "one").require_targets()


def usable_weights(net: Network, w: ArrayLike) -> Array:
    weights = np.frombuffer(arrays.vector_bytes(w, net.n_weights, net.dtype, "w"), net.dtype)
    if not np.isfinite(weights).all():
        first = np.flatnonzero(~np.isfinite(weights))[0]
        raise DataError(f"w[{first}], in {per_weight(net.spec, 'name')[first]}, is {weights[first]}")
    return weights
