"""The sweeps that the kernels and the learners run, each composed of `linearize` and `transpose`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from rnngen.derive.linearize import Direction, direction_of, linearize
from rnngen.derive.transpose import transpose
from rnngen.ir import build
from rnngen.ir.index import Index
from rnngen.ir.node import Node, dependents
from rnngen.ir.step import Step, translate
from rnngen.ir.sweep import Sweep, forward_sweep
from rnngen.spec.model import Spec

TANGENT, BACKWARD, CURVATURE, GAUSS, LOCAL = "tangent", "backward", "curvature", "gauss", "local"
# The source that holds the adjoint of the residuals in the local sweep.
SEED = "seed"

_HUGE = 1e38  # finite in float32 too


def derive(step: Step, kernels: Collection[str], along: Direction | None = None) -> dict[str, Sweep]:
    """What these kernels need, in running order. By default they differentiate by all the weights."""
    along = along or direction_of(step, [parameter.name for parameter in step.spec.parameters])

    def tangent_of(output: Node) -> Sweep:
        return linearize([forward_sweep(step, output)], along, [TANGENT])[0]

    sweeps = [forward := forward_sweep(step)]
    if {"gradient", "hvp", "gnvp"} & set(kernels):
        sweeps.append(
            backward := transpose(tangent_of(step.loss), build.constant(1, step.loss.size), BACKWARD)
        )
    if {"gnvp", "jacobian"} & set(kernels):
        residuals = tangent_of(step.residuals)
    if "hvp" in kernels:
        tangent, curvature = linearize([forward, backward], along, [TANGENT, CURVATURE])
        sweeps += [replace(tangent, result=None), curvature]
    elif "gnvp" in kernels:
        sweeps.append(replace(residuals, output=None))
    if "gnvp" in kernels:
        assert residuals.output
        sweeps.append(transpose(residuals, residuals.output, GAUSS))
    if "jacobian" in kernels:
        sweeps.append(_bounded(transpose(residuals, build.source(SEED, SEED, 0, step.residuals.size), LOCAL)))
    return {sweep.name: sweep for sweep in sweeps}


def _bounded(sweep: Sweep) -> Sweep:
    """With a huge number for an infinite slope by the state, so that its plain product with zero is zero."""
    if not sweep.step.needs_guards:
        return sweep
    at_risk = dependents((write.value for write in sweep.writes), lambda node: node.may_be_non_finite)

    def bounded(slope: Node) -> Node:
        return build.apply("min", build.apply("max", slope, build.constant(-_HUGE)), build.constant(_HUGE))

    writes = (replace(w, value=bounded(w.value)) if w.value in at_risk else w for w in sweep.writes)
    return replace(sweep, writes=tuple(writes))


def sensitivities(forward: Sweep, second_order: Sequence[str] = ()) -> tuple[list[Sweep], list[Sweep]]:
    """For online learning: sweeps of values, and their tangents along the free weights.

    The values are `forward`, then its slope by each element of the parameters in `second_order`.
    """
    step, values = forward.step, [forward]
    for name in second_order:
        parameter = step.signals[name]
        for element in range(parameter.size):
            unit = build.scatter(parameter.size, [(Index([element]), build.constant(1))])
            values += linearize([forward], Direction({parameter: unit}), [f"by {name}[{element}]"])
    free = direction_of(step, [p.name for p in step.spec.parameters if not p.fixed])
    return values, linearize(values, free, [TANGENT, *(f"{TANGENT} {sweep.name}" for sweep in values[1:])])


def state_space(spec: Spec) -> tuple[Sweep, Sweep]:
    """A free-running step, and its tangent along the state and the inputs."""
    step = translate(spec, free_run=True)
    forward = forward_sweep(step, step.outputs)
    return forward, linearize([forward], direction_of(step, state=True, inputs=True), [TANGENT])[0]
