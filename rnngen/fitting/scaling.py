"""Chooses the scaling that puts the data where the network can reach it."""

from dataclasses import replace

import numpy as np

from rnngen.errors import DataError
from rnngen.fitting.dataset import Dataset, standard_scaling
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.runtime.weights import free_weights, per_weight
from rnngen.spec.graph import operands_of, topological_order
from rnngen.spec.model import Call, Expr, Name, Spec, Target
from rnngen.system import LARGEST, Scaling

# The share of a bounded output's range that the targets fill.
_FILL = 0.8
_PROBES, _PROBE_STEPS = 24, 8


def choose_scalings(network: Network, data: Dataset) -> tuple[Scaling, Scaling]:
    """For the inputs and for the outputs."""
    if network.spec.physical:
        if 0 < (size := np.nanmax(np.abs(data.y))) < 1 / LARGEST[network.dtype.itemsize]:
            raise DataError(
                f"y reaches only {size:g}, too small for a physical spec in {network.dtype}: use other units"
            )
        return Scaling.identity(network.n_inputs), Scaling.identity(network.n_outputs)
    y = np.where(data.weight > 0, data.y, np.nan)
    inputs, outputs = standard_scaling(data.u), standard_scaling(y)
    near_zero = all((np.abs(each.offset) < 0.1 * each.scale).all() for each in (inputs, outputs))
    if near_zero and _keeps_origin(network):
        inputs.offset[:] = outputs.offset[:] = 0
    if judges_by_difference(network.spec):
        for column, reach in enumerate(_reach(network).T):
            _move_within(outputs, column, reach, np.nanmin(y[:, column]), np.nanmax(y[:, column]))
    else:
        outputs = Scaling.identity(network.n_outputs)
    # A predictor's input is its own target, delayed, and its equations may compare the two.
    first = data.records[0]
    for column in range(min(network.n_inputs, network.n_outputs)):
        if np.array_equal(data.u[first][1:, column], data.y[first][:-1, column]):
            inputs.offset[column], inputs.scale[column] = outputs.offset[column], outputs.scale[column]
    return inputs, outputs


def balanced(spec: Spec, data: Dataset) -> Dataset:
    """Unscaled outputs in different units count equally once each is weighted by its own spread."""
    if not spec.physical or spec.losses:
        return data
    spread = standard_scaling(np.where(data.weight > 0, data.y, np.nan)).scale
    return replace(data, weight=data.weight * (spread.max() / spread) ** 2)


def _keeps_origin(network: Network) -> bool:
    """Whether no weight can add an offset, so that centring would add one that the spec does not have."""
    w = np.random.default_rng(0).uniform(0.1, 0.5, network.n_weights)
    return not network.simulate(w, np.zeros((_PROBE_STEPS, network.n_inputs))).any()


def judges_by_difference(spec: Spec) -> bool:
    """A loss that uses a target in any other way, as cross-entropy does, needs it as it was given."""

    def is_target(node: Expr) -> bool:
        return isinstance(node, Target) or (isinstance(node, Name) and node.name.startswith("target("))

    return not any(
        any(map(is_target, operands_of(node))) and not (isinstance(node, Call) and node.function == "sub")
        for node in topological_order(spec.losses.values(), operands_of)
    )


def _reach(network: Network) -> Array:
    """Each output's lower and upper limit: where it stays put however large the random weights grow."""
    spec, random, start = network.spec, np.random.default_rng(0), network.init(0)
    drawn = np.flatnonzero(free_weights(spec))
    moves = per_weight(spec, "spread")[drawn] > 0
    lower, upper = (per_weight(spec, side)[drawn] for side in ("lower", "upper"))

    def extremes(size: float) -> Array:
        w, outputs = start.copy(), []
        for _ in range(_PROBES):
            w[drawn] = np.clip(start[drawn] + size * moves * random.normal(size=len(drawn)), lower, upper)
            outputs.extend(network.simulate(w, random.normal(size=(_PROBE_STEPS, network.n_inputs))))
        return np.array([np.fmin.reduce(outputs), np.fmax.reduce(outputs)], np.float64)

    near, far = extremes(30.0), extremes(3000.0)
    with np.errstate(invalid="ignore"):
        stays = (np.abs(far - near) <= 0.02 * np.maximum(np.abs(near), 1)) & (near[1] > near[0])
    # A limit that only the largest weights approach shows best in the wider probe.
    limits = np.array([np.fmin(near[0], far[0]), np.fmax(near[1], far[1])])
    return np.where(stays & (np.abs(limits) < 100), limits.round(2), [[-np.inf], [np.inf]])


def _move_within(scaling: Scaling, column: int, reach: Array, least: float, most: float) -> None:
    lower, upper = reach
    if np.isfinite(reach).all() and most > least:
        if lower <= least and most <= upper and most - least >= _FILL * (upper - lower):
            scale, offset = 1.0, 0.0
        else:
            scale = (most - least) / (_FILL * (upper - lower))
            offset = (least + most) / 2 - scale * (lower + upper) / 2
        scaling.scale[column], scaling.offset[column] = scale, offset
    elif np.isfinite(reach).all():
        scaling.offset[column] = least - scaling.scale[column] * (lower + upper) / 2
    elif np.isfinite(reach).any():
        # One limit, as of abs or softplus: it stands for the plant's zero if the data comes near that.
        side, limit, edge = (1, lower, least) if np.isfinite(lower) else (-1, upper, most)
        scale = scaling.scale[column]
        floor = 0.0 if -0.5 * scale <= side * edge <= 3 * scale else edge - side * 0.5 * scale
        scaling.offset[column] = floor - scale * limit
