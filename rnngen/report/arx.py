"""An ARX or FIR model for each output. As a check on `fit`, it shares none of its method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import signal

from rnngen.runtime.arrays import Array
from rnngen.system import Scaling


@dataclass(frozen=True, eq=False)
class DifferenceEquation:
    """y(k) = constant + sum of feedback[j] y(k-1-j) + sum of taps[j, i] u_i(k - delays[i] - j)."""

    constant: float
    feedback: Array
    taps: Array
    delays: NDArray[np.int64]

    @property
    def radius(self) -> float:
        """Of the largest pole: under 1 is stable."""
        return float(np.abs(np.roots(np.append(1, -self.feedback))).max(initial=0))

    def run(self, u: Array, measured: Array) -> Array:
        """Each sample from those before it: measured ones while they last, and then its own.

        Before the record, the input is taken to have held its first value, and so is the output.
        """
        outputs, order = self._drive(u), len(self.feedback)
        if not order:
            return outputs
        present = measured[~np.isnan(measured)]
        past = np.concatenate([np.full(order, present[0] if len(present) else 0.0), measured])
        for k in np.flatnonzero(np.isnan(measured)):
            past[order + k] = outputs[k] + past[k : order + k] @ self.feedback[::-1]
        # What the measured samples add to each later one; the filter then adds what the predicted ones do.
        carried = np.convolve(past, self.feedback)[order - 1 :][: len(u)]
        outputs[: len(carried)] += carried
        if len(free := outputs[len(measured) :]):
            free[:] = signal.lfilter([1.0], np.append(1, -self.feedback), free)
        return outputs

    def _drive(self, u: Array) -> Array:
        drive = np.full(len(u), self.constant)
        if len(self.taps):
            samples = np.arange(1 - len(self.taps), len(u))
            convolve = np.convolve if len(self.taps) < 256 else signal.fftconvolve
            for column, taps, delay in zip(u.T, self.taps.T, self.delays, strict=True):
                drive += convolve(column.take(samples - delay, mode="clip"), taps, "valid")
        return drive


@dataclass(frozen=True, eq=False)
class ArxModel:
    """The equations act on scaled signals."""

    equations: Sequence[DifferenceEquation]
    input_scaling: Scaling
    output_scaling: Scaling

    def predict(self, u: Array, measured: Array) -> Array:
        """A free run after the `measured` first outputs. Given them all, it looks one step ahead."""
        u, measured = self.input_scaling.to_inner(u), self.output_scaling.to_inner(measured)
        with np.errstate(all="ignore"):
            outputs = [each.run(u, y) for each, y in zip(self.equations, measured.T, strict=True)]
        return self.output_scaling.to_physical(np.column_stack(outputs))
