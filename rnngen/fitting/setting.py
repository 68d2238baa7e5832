"""Turns the survey's findings into the setting that one spec is trained in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rnngen.errors import DataError
from rnngen.fitting import splits
from rnngen.fitting.dataset import Dataset, standardised
from rnngen.fitting.survey.filters import shifted
from rnngen.fitting.survey.findings import POOR, Survey, survey
from rnngen.fitting.survey.latency import latency
from rnngen.fitting.survey.linearity import curvature_share
from rnngen.fitting.survey.modal import Start
from rnngen.fitting.survey.moves import SearchScope
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.runtime.weights import free_weights
from rnngen.spec.model import Spec
from rnngen.spec.targets import outputs_read_targets

# A plant is at rest once its input has been held for this many of its longest time constant.
_SETTLING = 6
# A linear model's noise is only curvature if curved terms explain this share of it.
_CURVED = 0.75
# The most states of a linear model that only has to find the dead times and the noise, or only the former.
_MOST_ORDER, _FEW = 12, 4


@dataclass(frozen=True, eq=False)
class Setting:
    delays: tuple[int, ...]
    skipped: int = 0  # the first samples of each record, which unknown earlier inputs reach
    rest: int = 0  # samples for which the first input is held before each record
    noise: Array | None = None  # the noise model's first poles and zeros, if training is on the innovations
    offsets: tuple[int, ...] = ()  # each recording's latency beyond the first one's, if they differ
    guarded: bool = False  # the delays hold one more sample, so that no weight can make a feedthrough

    def applied(self, data: Dataset) -> Dataset:
        data = shifted(data, self.delays, self.skipped, self.offsets)
        return splits.after_rest(data, self.rest) if self.rest else data


def surveyed(
    spec: Spec,
    data: Dataset,
    order: int,
    delays: tuple[int, ...] | None,
    audio: bool,
    late: Callable[[], bool],
) -> tuple[Setting, Survey | None]:
    """`order` is the most states that a linear first stage can take, or 0. `delays` are the caller's."""
    nu = data.u.shape[1]
    offsets: tuple[int, ...] = ()
    if audio and nu and delays is None:
        found_latencies = [latency(splits.pieces(data, [record])) for record in data.records]
        first = next((each for each in found_latencies if each is not None), 0)
        delays, offsets = (
            (first,) * nu,
            tuple(0 if each is None else each - first for each in found_latencies),
        )
    skipped = max((0, *(delays or ()))) + max((0, *offsets))
    if skipped >= max(data.lengths):
        raise DataError(
            f"no record is longer than the dead time of {skipped} samples, so no input shows its effect"
        )
    known = Setting(delays or (0,) * nu, skipped, offsets=offsets)
    if audio and not order:
        return known, None
    data = known.applied(replace(data, y=np.where(data.weight > 0, data.y, np.nan)))
    noise = not (audio or outputs_read_targets(spec) or spec.losses)
    scope = SearchScope(order or _MOST_ORDER, 0 if delays else len(data.y), noise=noise)
    data = data if order else standardised(data)[0]
    if (found := survey(data, scope, late)) is None:
        return known, None
    if delays is None and found.unexplained > POOR and not audio:
        # A plant that answers only to the size of its input has a dead time too.
        rectified = survey(
            standardised(replace(data, u=np.abs(data.u)))[0], replace(scope, most_order=_FEW), late
        )
        if (
            rectified
            and rectified.unexplained < POOR * found.unexplained
            and any(rectified.fit.structure.delays)
        ):
            return surveyed(spec, data, order, rectified.fit.structure.delays, audio, late)
    structure = found.fit.structure
    skipped = max(structure.delays) if structure.start is Start.LATE else 0
    return replace(known, delays=delays or structure.delays, skipped=known.skipped + skipped), found


def for_training(setting: Setting, found: Survey | None, network: Network, keeps_delays: bool) -> Setting:
    """The setting for a spec that can do more, or less, than the survey's linear model."""
    if found is None:
        return setting
    plant, structure = found.plant, found.fit.structure
    # A noise model may only have stood in for curvature, which this spec can learn.
    needed = plant.feedback or plant.drifts or (structure.order and curvature_share(found.fit) < _CURVED)
    coloured = bool(structure.coloured.any() and needed)
    held = not found.fit.experiment.ramps
    if (
        structure.start is Start.REST
        and plant.explains
        and (found.rest_decides or (coloured and held and not network.spec.physical))
    ):
        slowest = -1 / np.log(np.abs(structure.poles[structure.poles != 1]).max(initial=0.5))
        setting = replace(
            setting, rest=int(min(_SETTLING * slowest, max(found.fit.experiment.data.lengths))) + 1
        )
    if coloured:
        setting = replace(setting, noise=structure.noise)
    if keeps_delays or not (any(setting.delays) or plant.feedback):
        return setting
    own, onsets = (
        _response_times(network, max(setting.delays) + 1),
        np.add(setting.delays, not structure.feedthrough),
    )
    guarded = plant.feedback and not own.all() and not network.spec.physical
    delays = (
        np.maximum(onsets - own, 0) if guarded else np.minimum(np.maximum(onsets - own, 0), setting.delays)
    )
    return replace(setting, delays=tuple(delays.tolist()), guarded=guarded)


def _response_times(network: Network, steps: int) -> Array:
    """For each input, the samples that the spec itself takes to respond, up to `steps`."""
    random, w = np.random.default_rng(0), network.init(0)
    w = w + free_weights(network.spec) * random.uniform(0.001, 0.01, len(w))
    u, state = random.uniform(0.1, 1, (steps, network.n_inputs)), random.uniform(0.1, 1, network.n_state)
    before = network.simulate(w, u, state)
    changes = (
        (network.simulate(w, u + unit, state) != before).any(axis=1) for unit in np.eye(network.n_inputs)
    )
    return np.array([int(np.append(changed, True).argmax()) for changed in changes])
