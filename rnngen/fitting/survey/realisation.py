"""A modal fit as the matrix M of [next state; output] = M [state; input; 1]."""

import numpy as np

from rnngen.fitting.survey.filters import lagged
from rnngen.fitting.survey.modal import ModalFit
from rnngen.runtime.arrays import Array


def realised(fit: ModalFit, n: int) -> tuple[Array, Array]:
    """M with n states, and their course on the data. Spare ones are lags that no output reads yet."""
    experiment, structure = fit.experiment, fit.structure
    nu, ny, records = len(experiment.inputs), len(fit.spread), experiment.data.records
    system, states, at = np.zeros((n + ny, n + nu + 1)), np.zeros((n, len(experiment.data.y))), 0
    for pole, shape, gain, x in zip(
        structure.poles, structure.shapes.T, fit.input_gains, fit.states, strict=True
    ):
        width = 1 + bool(pole.imag)
        rows, ramp = slice(at, at := at + width), gain[nu] if pole == 1 and len(gain) > nu else 0
        drive = np.append(gain[:nu], ramp - gain[:nu] @ experiment.origin)
        system[rows, rows] = np.array([[pole.real, -pole.imag], [pole.imag, pole.real]])[:width, :width]
        system[rows, n:], states[rows] = [drive.real, drive.imag][:width], [x.real, x.imag][:width]
        system[n:, rows] = np.column_stack([shape.real, -shape.imag])[:, :width]
    system[n:, n:] = fit.direct
    system[n:, -1] -= fit.direct[:, :nu] @ experiment.origin

    decaying = np.abs(structure.poles[structure.poles != 1])
    slowest = min(-1 / np.log(decaying.max(initial=0.5)), max(experiment.data.lengths) / 4)
    u, firsts = experiment.data.u, [record.start for record in records]
    for spare, row in enumerate(range(at, n)):
        pole, mix = (
            np.exp(-1 / max(slowest, 1) ** (1 - (spare + 1) / (n - at + 1))) ** 2,
            np.cos(spare * np.arange(nu)),
        )
        system[row, row], system[row, n:-1] = pole, (1 - pole) * mix
        states[row] = lagged((1 - pole) * (u @ mix)[None], pole, records, u[firsts] @ mix)[0]
    return system, states.T
