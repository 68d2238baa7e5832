"""The fit that is told the truth: the plant's form, its dead times, the noise's colour, and every bad sample.

It starts from the true parameters, and shares no code with rnngen. Its error is what the data can decide.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter

from benchmarks.plants.conditions import Recording
from benchmarks.plants.systems import Plant
from rnngen.runtime.arrays import Array


def informed_prediction(truth: Plant, recordings: Sequence[Recording], robust: bool, u: Array) -> Array:
    """The fitted plant's response to `u`, with the level at rest that it found."""
    resonant, moving = truth.poles.imag > 0, truth.poles != 1
    # Each parameter is a relative change, so that all have one scale.
    sizes = (len(truth.poles), len(truth.poles), truth.B.size, truth.C.size, truth.C.size, 1, len(truth.C))

    def model(x: Array) -> tuple[Plant, Array]:
        rate, frequency, b, c, phase, saturation, level = np.split(x, np.cumsum(sizes)[:-1])
        logs = np.log(truth.poles)
        poles = np.exp(
            logs.real * np.exp(rate * moving) + 1j * (logs.imag + frequency * logs.real * resonant)
        )
        C = truth.C * (1 + c.reshape(truth.C.shape) + 1j * phase.reshape(truth.C.shape) * resonant)
        plant = replace(
            truth,
            poles=poles,
            B=truth.B * (1 + b.reshape(truth.B.shape)),
            C=C,
            input_saturation=truth.input_saturation * (1 + saturation[0]),
            output_saturation=truth.output_saturation * (1 + saturation[0]),
        )
        return plant, level

    def innovations(x: Array) -> Array:
        plant, level = model(x)
        return np.vstack([_whitened(r, r.y - level - plant.simulate(r.u)) for r in recordings])

    start = np.zeros(sum(sizes))
    unit = np.median(np.abs(innovations(start)), axis=0)
    found = least_squares(
        lambda x: np.ravel(innovations(x) / unit),
        start,
        loss="cauchy" if robust else "linear",
        f_scale=2,
        max_nfev=50,
    )
    plant, level = model(found.x)
    return plant.simulate(u) + level


def _whitened(recording: Recording, errors: Array) -> Array:
    """White noise on a first-order process is an ARMA(1, 1) process, whose zero follows from their shares."""
    pole, white = recording.disturbance_pole, recording.white_share**2
    if not pole:
        return errors
    ratio = (1 + white * (1 + pole**2)) / (2 * white * pole)
    return np.asarray(lfilter([1, -pole], [1, np.sqrt(ratio**2 - 1) - ratio], errors, axis=0))
