"""Wraps any spec in a noise model, so that least squares on its outputs is least squares on the innovations.

The measured outputs come in as further inputs, with a flag for each that is present. With no flag set, the
wrapped spec runs freely, just as the plain one does.
"""

from dataclasses import replace

import numpy as np

from rnngen.fitting.dataset import Dataset
from rnngen.runtime.arrays import Array
from rnngen.spec.model import Call, Concat, Equation, Expr, Memory, Name, Parameter, Spec, Taps

# No identifier equals these, so they cannot clash with a spec's own names.
_MEASURED, _PRESENT, _POLE, _SHARE, _NOISE, _OUTPUT = (
    f"noise({part})" for part in ("measured", "present", "pole", "share", "next", "output")
)


def with_noise_model(spec: Spec, noise: Array) -> Spec:
    """Its weights and states follow the spec's own. `noise` has each output's first pole and zero."""
    shape = (spec.n_outputs,)

    def call(function: str, *operands: Expr) -> Expr:
        return Call(shape, function, operands)

    measured, present, pole, share = (Name(shape, name) for name in (_MEASURED, _PRESENT, _POLE, _SHARE))
    plant = Concat(shape, tuple(Name((size,), name) for name, size in spec.outputs.items()))
    disturbance, predicted = Taps(shape, _NOISE, 1, 1), Name(shape, _OUTPUT)
    news = call("mul", present, call("sub", measured, predicted))
    equations = (
        Equation(_OUTPUT, call("add", plant, call("mul", present, disturbance)), ""),
        # The gain is a share of the pole, so that bounds on each keep the predictor stable.
        Equation(_NOISE, call("mul", pole, call("add", disturbance, call("mul", share, news))), ""),
    )
    poles = np.maximum(noise[0], 0.5)
    shares = np.where(noise[0] > 0, 1 - noise[1] / poles, 0.0)
    first = min((p.stage for p in spec.parameters if p.size and not p.fixed), default=0)
    parameters = tuple(
        Parameter(name, shape, tuple(values.tolist()), 0.0, 0.0, 1.0, stage=first)
        for name, values in ((_POLE, poles), (_SHARE, shares))
    )
    return replace(
        spec,
        source=spec.source + "\n# with a noise model",  # which the cache of kernels knows it by
        inputs={**spec.inputs, _MEASURED: shape[0], _PRESENT: shape[0]},
        outputs={_OUTPUT: shape[0]},
        parameters=spec.parameters + parameters,
        equations=spec.equations + equations,
        memories=(*spec.memories, Memory(_NOISE, _NOISE, shape[0], 1)),
    )


def noise_outputs(spec: Spec) -> int:
    """How many outputs have a noise model: all of a wrapped spec's, and none of a plain one's."""
    return spec.inputs.get(_PRESENT, 0)


def plant_outputs(spec: Spec) -> dict[str, int]:
    """The plain spec's outputs, and their sizes."""
    if not noise_outputs(spec):
        return dict(spec.outputs)
    plant = next(equation.value for equation in spec.equations if equation.name == _OUTPUT).operands[0]  # type: ignore[attr-defined]
    return {part.name: part.size for part in plant.operands}


def with_measurements(data: Dataset) -> Dataset:
    present = data.weight > 0
    return replace(data, u=np.hstack([data.u, np.where(present, data.y, 0.0), present]))


def unaided(spec: Spec, data: Dataset) -> Dataset:
    """The data on which this spec runs freely."""
    if not (count := noise_outputs(spec)):
        return data
    return replace(data, u=np.pad(data.u[:, : -2 * count], ((0, 0), (0, 2 * count))))
