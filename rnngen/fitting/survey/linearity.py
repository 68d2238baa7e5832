"""Tests a linear plant for curvature, before a nonlinear model is compiled and trained in vain."""

from dataclasses import replace

import numpy as np

from rnngen.fitting.survey.modal import Experiment, ModalFit

_FEATURES, _DEVIATIONS = 8, 3.0


def seems_linear(fit: ModalFit) -> bool:
    """Whether curved functions of the state and input, as further inputs, gain no more than by chance."""
    data, structure = fit.experiment.data, fit.structure
    signals = np.vstack([fit.experiment.inputs, fit.outputs, *(x.real for x in fit.states)])
    signals = (signals.T - signals.mean(axis=1)) / np.maximum(signals.std(axis=1), 1e-300)
    random, direct = np.random.default_rng(0), signals[:, : data.u.shape[1] + data.y.shape[1]]
    mixes = signals @ random.normal(0, signals.shape[1] ** -0.5, (signals.shape[1], _FEATURES))
    curved = [direct**2, direct**3, np.tanh(mixes + random.normal(size=_FEATURES))]

    def fitted(inputs: list[np.ndarray]) -> ModalFit:
        u = np.hstack(inputs)
        wider = replace(structure, delays=(0,) * u.shape[1], feedthrough=True)
        return ModalFit(Experiment(replace(data, u=u), wider.delays, structure.start), wider, fit.spread)

    straight = fitted([signals])
    for inputs in curved:
        bent = fitted([signals, inputs])
        added, gain = len(bent.gains) - len(straight.gains), 2 * (straight.misfit - bent.misfit) / bent.span
        if not gain < added + _DEVIATIONS * np.sqrt(2 * added):
            return False
    return True
