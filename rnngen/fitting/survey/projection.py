"""Moves a modal fit's poles, shapes and noise by Levenberg-Marquardt, solving for its gains at each step."""

from dataclasses import replace
from typing import Any

import numpy as np

from rnngen.fitting.survey.modal import ModalFit, Structure, solved
from rnngen.optim import Progress, minimize
from rnngen.runtime.arrays import Array

# A trial is given up when this many steps like its last would not make it good enough.
_ITERATIONS, _HOPE = 30, 4


def refined(fit: ModalFit, enough: float, goal: float = np.inf) -> ModalFit:
    """After Levenberg-Marquardt steps. They end when one gains under `enough` in log likelihood, or so little
    that the misfit will not reach `goal`.
    """
    start, objective = packed(fit.structure), _Projected(fit)
    if not (len(start) and np.isfinite(fit.misfit)):
        return fit
    misfits = [fit.misfit]

    def levelled(progress: Progress) -> bool:
        misfits.append(objective.at(progress.x).misfit)
        gain = misfits[-2] - misfits[-1]
        return gain != 0 and gain < max(enough, (misfits[-1] - goal) / _HOPE)

    lower, upper = _bounds(fit.structure, max(fit.experiment.data.lengths))
    settings: dict[str, Any] = {
        "lower": lower,
        "upper": upper,
        "diagnose": False,
        "scaling": "diagonal",
        "damping": 1e-4,
    }
    return objective.at(minimize(objective, start, "lm", _ITERATIONS, levelled, **settings).x)


class _Projected:
    """The least value over the gains, as a function of the packed structure."""

    def __init__(self, fit: ModalFit) -> None:
        self._first, self._recent = fit, [(packed(fit.structure).tobytes(), fit)]

    def at(self, x: Array) -> ModalFit:
        first, key = self._first, x.tobytes()
        if (fit := dict(self._recent).get(key)) is None:
            fit = ModalFit(first.experiment, unpacked(first.structure, x), first.spread)
            self._recent = [min(self._recent, key=lambda each: each[1].value), (key, fit)]
        return fit

    def value(self, x: Array) -> float:
        return self.at(x).value

    def value_and_grad(self, x: Array) -> tuple[float, Array]:
        fit = self.at(x)
        return fit.value, fit.information[1][len(fit.gains) :]

    def normal_matrix(self, x: Array) -> Array:
        fit = self.at(x)
        matrix, n = fit.information[0], len(fit.gains)
        reduced = matrix[n:, n:] - matrix[n:, :n] @ solved(matrix[:n, :n], matrix[:n, n:])
        return np.asarray(reduced + np.diag(1e-10 * matrix.diagonal()[n:]))


def packed(structure: Structure) -> Array:
    """Radii and angles, then the shapes if there are several outputs, then the noise's poles and zeros."""
    values: list[float] = []
    for pole in structure.poles:
        values += [abs(pole), np.angle(pole)] if pole.imag else [pole.real] * int(pole != 1)
    for row in structure.shapes if len(structure.shapes) > 1 else ():
        for shape, pair in zip(row, structure.pairs, strict=True):
            values += [shape.real, shape.imag][: 1 + pair]
    for pole, zero in structure.noise.T[structure.coloured]:
        values += [pole, zero][int(pole == 1) :]
    return np.array(values)


def unpacked(like: Structure, x: Array) -> Structure:
    take = iter(x.tolist()).__next__
    poles = [take() * np.exp(1j * take()) if p.imag else 1 if p == 1 else take() for p in like.poles]
    shapes, noise = like.shapes, like.noise.copy()
    if len(shapes) > 1:
        shapes = np.array([[take() + (pair and 1j * take()) for pair in like.pairs] for _ in shapes], complex)
    for output in np.flatnonzero(like.coloured):
        noise[:, output] = 1 if noise[0, output] == 1 else take(), take()
    return replace(like, poles=np.array(poles, complex), shapes=shapes, noise=noise)


def _bounds(structure: Structure, steps: int) -> tuple[Array, Array]:
    """Each keeps its kind: a pair stays a pair, and a coloured noise coloured."""
    slowest, tiny = 1 - 0.01 / steps, 0.01 / steps
    pairs: list[tuple[float, float]] = []
    for pole in structure.poles:
        pairs += (
            [(tiny, slowest), (tiny, np.pi - tiny)] if pole.imag else [(-slowest, slowest)] * int(pole != 1)
        )
    pairs += [(-np.inf, np.inf)] * (len(structure.shapes) * structure.order * (len(structure.shapes) > 1))
    for pole in structure.noise[0, structure.coloured]:
        pairs += [(tiny, slowest), (0, slowest)][int(pole == 1) :]
    lower, upper = np.transpose(pairs)
    return lower, upper
