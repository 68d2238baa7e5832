"""Tests a linear plant for curvature: it gets curved functions of its state and input as further inputs."""

from dataclasses import replace

import numpy as np

from rnngen.fitting.survey.modal import Experiment, ModalFit, Structure
from rnngen.runtime.arrays import Array

_FEATURES, _DEVIATIONS = 8, 3.0
# A plant that answers only to its input's size has no linear modes, so these lags stand in.
_LAGS = np.exp(-1 / np.array([3.0, 12, 48]))


def seems_linear(fit: ModalFit) -> bool:
    """Whether they gain no more than by chance."""
    signals, curved = _features(fit)
    straight = _with_inputs(fit, fit.structure, [signals])
    for inputs in curved:
        bent = _with_inputs(fit, fit.structure, [signals, inputs])
        added, gain = len(bent.gains) - len(straight.gains), 2 * (straight.misfit - bent.misfit) / bent.span
        if not gain < added + _DEVIATIONS * np.sqrt(2 * added):
            return False
    return True


def curvature_share(fit: ModalFit) -> float:
    """The share of the free run's squared error that they explain, in the output where that is least."""
    signals, curved = _features(fit)
    inputs = [signals[:, : len(fit.experiment.inputs)], *curved[:2]]
    # Fitted to the free run, so many slow signals would explain any drift.
    bent = _with_inputs(fit, fit.structure, inputs)
    return float(1 - (np.nanvar(bent.errors, axis=0) / np.nanvar(fit.errors, axis=0)).max())


def _features(fit: ModalFit) -> tuple[Array, list[Array]]:
    signals = np.vstack([fit.experiment.inputs, fit.outputs, *(x.real for x in fit.states)])
    signals = (signals.T - signals.mean(axis=1)) / np.maximum(signals.std(axis=1), 1e-12)
    random, direct = np.random.default_rng(0), signals[:, : len(fit.experiment.inputs) + len(fit.spread)]
    mixes = signals @ random.normal(0, signals.shape[1] ** -0.5, (signals.shape[1], _FEATURES))
    return signals, [
        direct**2,
        np.hstack([direct**3, np.tanh(2 * direct)]),
        np.tanh(mixes + random.normal(size=_FEATURES)),
    ]


def _with_inputs(fit: ModalFit, structure: Structure, inputs: list[Array]) -> ModalFit:
    u = np.hstack(inputs)
    for pole in _LAGS[structure.order :]:
        structure = structure.adding(complex(pole), np.ones(len(fit.spread)))
    wider = replace(structure, delays=(0,) * u.shape[1], feedthrough=True)
    return ModalFit(
        Experiment(replace(fit.experiment.data, u=u), wider.delays, wider.start), wider, fit.spread
    )
