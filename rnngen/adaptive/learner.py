"""`online`: takes a network and its first weights; gives a learner, which predicts and then learns."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnngen.adaptive.memory import Memory
from rnngen.adaptive.settings import Settings, by_weight, settle
from rnngen.errors import DataError, Error, OptionError
from rnngen.files import PathLike
from rnngen.runtime import arrays
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network


class DivergenceError(Error):
    """Learning left the finite numbers at `sample`. `outputs` are those of the call's earlier samples."""

    def __init__(self, message: str, sample: int = 0, outputs: Array | None = None) -> None:
        super().__init__(message)
        self.sample, self.outputs = sample, np.empty((0, 0)) if outputs is None else outputs


def online(net: Network, w: ArrayLike | None = None, method: str = "rtrl", **options: Any) -> Learner:
    """A learner that starts from a copy of `w`, or from `net.init()`.

    "rtrl" takes rate, adapt, rho, rate_range and second_order. "ekf" takes p, q, r and factored.
    """
    if not isinstance(net, Network):
        raise OptionError(f"online needs a network from rnngen.compile, not {type(net).__name__}")
    return Learner(net, net.init() if w is None else w, settle(net.spec, net.dtype, method, options))


class Learner:
    """`samples` counts the samples that it has taken."""

    def __init__(self, net: Network, w: ArrayLike, settings: Settings) -> None:
        self.net, self.settings, self.samples = net, settings, 0
        self.memory = Memory(net, usable_weights(net, w), settings)
        self._learn = self.memory.library.functions.net_learn
        self._pointer: Any = self.memory.library.ffi.from_buffer
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<Learner {self.settings.method} of {self.net.spec.name}, after {self.samples} samples>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Learner, (self.net, self.w, self.settings), (self.samples, self.memory.snapshot())

    def __setstate__(self, state: tuple[int, dict[str, Array]]) -> None:
        self.samples = state[0]
        self.memory.restore(state[1])

    @property
    def w(self) -> Array:
        """A copy of the weights."""
        return self.memory.fields["w"].take(self.memory.places)

    @w.setter
    def w(self, w: ArrayLike) -> None:
        self.memory.fields["w"][self.memory.places] = usable_weights(self.net, w)

    @property
    def state(self) -> Array:
        """A copy of the network's state, as `simulate` takes it."""
        return self.memory.fields["state"][: self.net.n_state].copy()

    @state.setter
    def state(self, state: ArrayLike) -> None:
        net = self.net
        self.memory.fields["state"][: net.n_state] = arrays.states(state, 1, net.n_state, net.dtype)[0]

    @property
    def rate(self) -> Array:
        """Each weight's present learning rate."""
        self._require("rtrl", "rate")
        rates = np.zeros(self.net.n_weights, self.net.dtype)
        rates[self.memory.free] = self.memory.fields["rate"][: self.memory.count]
        return rates

    @property
    def covariance(self) -> Array:
        """The filter's P, in float64, with zeros for the fixed weights."""
        self._require("ekf", "covariance")
        matrix = np.zeros((self.net.n_weights, self.net.n_weights))
        matrix[np.ix_(self.memory.free, self.memory.free)] = self.memory.covariance()
        return matrix

    def run(self, u: Any = None, y: Any = None) -> Array:
        """The outputs for u of shape (T, nu), each from before its own update. NaN in y is missing."""
        net, pointer = self.net, self._pointer
        if u is None and (net.n_inputs or y is None):
            raise DataError(f"run needs u, of shape (steps, {net.n_inputs})")
        if y is None:
            y = np.full((len(self._rows(u, net.n_inputs, "u")), net.n_outputs), np.nan)
        targets = self._rows(y, net.n_outputs, "y")
        steps = len(targets)
        inputs = self._rows(np.empty((steps, 0)) if u is None else u, net.n_inputs, "u")
        if len(inputs) != steps:
            raise DataError(f"y has {steps} steps, but u has {len(inputs)}")
        outputs = np.empty(targets.shape, net.dtype)
        read = np.ndarray.tobytes if steps < 100 else pointer  # a short copy costs less than a pointer
        with self._lock:
            done = self._learn(self.memory.pointer, steps, read(inputs), read(targets), pointer(outputs))
            if done != steps:
                self._fail(done, inputs, targets, outputs)
            self.samples += steps
        return outputs

    def restart(self) -> None:
        """Keeps the weights. The state, the rates and the covariance begin again."""
        self.memory.restart()

    def save(self, path: PathLike) -> None:
        from rnngen.adaptive.saving import save

        save(self, path)

    @staticmethod
    def load(path: PathLike) -> Learner:
        """A saved learner, which goes on exactly where it stopped."""
        from rnngen.adaptive.saving import load

        return load(path)[0]

    def _rows(self, values: Any, width: int, name: str) -> Array:
        rows = arrays.reals(values, self.net.dtype, name)
        if rows.ndim == 2 and rows.shape[1] == width:
            return rows
        if rows.ndim < 2 and width in (1, rows.size) and width:
            return rows.reshape(-1, width)
        raise DataError(f"{name} must be one sequence, of shape (steps, {width}), not {rows.shape}")

    def _fail(self, done: int, inputs: Array, targets: Array, outputs: Array) -> None:
        if done < 0:
            for name, rows, allowed, rule in (
                ("u", inputs, np.isfinite(inputs), "inputs must be finite"),
                ("y", targets, ~np.isinf(targets), "a target must be finite, or NaN if it is missing"),
            ):
                arrays.Sequences(rows, [len(rows)], "one").require(allowed, name, rule)
        self.samples += done
        self.restart()
        advice = "a lower rate" if self.settings.method == "rtrl" else "a lower p or q, or a higher r"
        if self.settings.method == "ekf" and self.net.spec.losses:
            advice += "; the filter also needs a loss that is never negative"
        raise DivergenceError(
            f"learning diverged at sample {self.samples} (counted from 0). The last finite weights are kept. "
            f"Scale the signals to about 1, or try {advice}.",
            self.samples,
            outputs[:done],
        )

    def _require(self, method: str, name: str) -> None:
        if self.settings.method != method:
            raise AttributeError(f"only a learner with method={method!r} has a {name}")


def usable_weights(net: Network, w: ArrayLike) -> Array:
    weights = np.frombuffer(arrays.vector_bytes(w, net.n_weights, net.dtype, "w"), net.dtype)
    if not np.isfinite(weights).all():
        first = np.flatnonzero(~np.isfinite(weights))[0]
        raise DataError(f"w[{first}], in {by_weight(net.spec, 'name')[first]}, is {weights[first]}")
    return weights
