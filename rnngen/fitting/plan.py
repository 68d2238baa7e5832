"""Plans a fit: its method, its phases, its validation share and its number of starts.

Where data is scarce, the phases lower a penalty, and validation tells where to stop. Where it is plentiful,
they are lm on ever more of it, which needs no such care.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from rnngen.errors import OptionError
from rnngen.fitting import splits
from rnngen.fitting.affine import AffineForm, LinearStart, affine_form
from rnngen.fitting.costs import iteration_seconds
from rnngen.fitting.dataset import Dataset, output_span
from rnngen.fitting.innovations import noise_outputs, with_noise_model
from rnngen.fitting.loss import Loss, compile_kernels
from rnngen.fitting.options import Options
from rnngen.fitting.structure import block_forms, weight_units
from rnngen.fitting.windows import BATCH_SIZE, WINDOW, default_window, steps_per_sweep
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.runtime.weights import stages
from rnngen.spec.model import Spec

# Seconds of one core for the search, and again for the last training, when there is no time limit.
_DEFAULT_SECONDS, _QUICK_ITERATION = 10.0, 0.1
# After a race, the pieces have done most of the work.
_RACE_FINISH = 2.0
_MOST_STARTS, _RACED_STARTS, _MOST_FINALISTS = 12, 4, 6
# The most weights for lm: if it is asked for, from a linear start or a grey box's guess, and after adam.
_MOST_ASKED, _MOST_GUIDED, _MOST_POLISHED = 10_000, 5000, 2000
# An initial state is trained if it is no larger than this, and its record has this many targets an entry.
_MOST_FREE_STATE, _TARGETS_PER_STATE = 300, 5

_SHORT = 2000
_STRONGEST, _WEAKEST, _PATH_ITERATIONS = 4.0, 1 / 256, 12

# Data is plentiful with this many targets for each weight. The first pieces then hold this many, and each is
# this long, or this many of the plant's time scale.
_PLENTIFUL, _FIRST_TARGETS, _SHORTEST_PIECE, _TIME_SCALES = 100, 8, 250, 6
_FIRST_PIECES, _MOST_PIECES, _LAST_PIECE = 8, 32, 4000
# The penalty's strength and the iterations: on the batches that the starts race through, and later.
_RACE, _LATER = ((1.0, 48), (0.3, 24), (0.1, 16)), (0.1, 8)

# With more samples than this, adam needs no search for a penalty: it stops early instead.
_ADAM_PLENTY, _UNTIL_THE_LIMIT = 20_000, 100_000
_ADAM_RATES = (0.02, 0.01, 0.01, 0.005, 0.002, 0.001, 0.0003)
_RACED_RATES, _RACED_UPDATES = (0.02, 0.01, 0.003), 2000


@dataclass(frozen=True)
class PathStep:
    """One phase of training. The L2 weight is `strength` times the noise's variance."""

    method: str
    stage: int
    strength: float
    iterations: int
    rate: float = 0.0  # for adam
    pieces: tuple[int, int] | None = None  # their count and length, if it trains on part of the data


@dataclass(frozen=True, eq=False)
class FitPlan:
    plant: Network
    network: Network  # the plant, with its noise model if it has one
    system: Array | None  # a linear start
    units: Array  # each weight's natural size
    form: AffineForm | None  # of the first stage, if that is a free linear system
    data: Dataset
    options: Options
    phases: list[PathStep]  # of each start
    later: list[PathStep]  # of the best starts of a race, before they train on the whole records
    starts: int
    finalists: int
    last_iterations: float
    zeros: Array | None = None  # the weights that a block form holds at zero

    @property
    def plentiful(self) -> bool:
        return bool(self.later)

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(phase.method for phase in (*self.phases, *self.later)))

    @property
    def penalised(self) -> Array:
        return _penalised(self.network.spec)

    def is_linear(self, phase: PathStep) -> bool:
        return self.form is not None and phase.stage == stages(self.network.spec)[0]

    def _kernel_data(self) -> list[Dataset]:
        """Data of each shape that training meets."""
        batches = [each.pieces for each in (*self.phases, *self.later) if each.pieces]
        cuts = (splits.spread(self.data, *batch) for batch in batches[:1] + batches[-1:])
        return [self.data, *(splits.pieces(self.data, each) for each in cuts)]

    def compile(self, threads: int) -> None:
        for method in self.methods:
            compile_kernels(self.network, self._kernel_data(), method, threads, self.free_states)

    @cached_property
    def free_states(self) -> bool:
        """A state that its record cannot decide would only learn that record's targets by heart."""
        plant, targets = self.plant, np.count_nonzero(self.data.weight) / len(self.data.lengths)
        decided = plant.n_state <= min(targets / _TARGETS_PER_STATE, _MOST_FREE_STATE)
        return plant.spec.physical or self.system is not None or bool(decided)

    @property
    def window(self) -> int:
        return self.options.window or default_window(self.data)

    def loss(self, data: Dataset, threads: int) -> Loss:
        return Loss(self.network, data, threads, free_states=self.free_states, window=self.options.window)


def make_plans(
    plants: Sequence[Network],
    starts: Sequence[LinearStart | None],
    data: Dataset,
    noise: Array | None,
    options: Options,
    continued: bool,
) -> list[FitPlan]:
    """They share their folds, so that their validation errors compare. `noise` starts a noise model."""
    forms = [affine_form(plant) for plant in plants]
    systems = [start and start.system for start in starts]
    methods = [options.method or _default_method(*each, data) for each in zip(plants, forms, strict=True)]
    largest = max(range(len(plants)), key=lambda number: plants[number].spec.n_free)
    pieces = _growing_pieces(plants[largest], systems[largest], data) if set(methods) == {"lm"} else []
    if options.validation is None:
        needed = len(plants) > 1 or _penalised(plants[0].spec).any()
        share = 0.1 if pieces or ("adam" in methods and len(data.y) > _ADAM_PLENTY) else 0.25
        options = replace(options, validation=share if needed else 0.0)
    seconds = (_DEFAULT_SECONDS if options.time_limit is None else 0.8 * options.time_limit) / len(plants)
    plans = []
    for plant, start, system, form, method in zip(plants, starts, systems, forms, methods, strict=True):
        if method == "lm" and plant.spec.n_free > _MOST_ASKED:
            raise OptionError(
                f"lm takes up to {_MOST_ASKED:,} weights, not {plant.spec.n_free:,}: "
                "leave the method to fit, or choose adam or lbfgs"
            )
        network = plant if noise is None else Network(with_noise_model(plant.spec, noise), plant.dtype)
        units = np.ones(network.n_weights)
        if start and form:
            units[: plant.n_weights] = weight_units(
                plant, form.write(plant.init(0), start.system), start.rates
            )
        plan = FitPlan(plant, network, system, units, form, data, options, [], [], 1, _MOST_FINALISTS, inf)
        if pieces:
            plan = _race(plan, pieces, seconds, continued)
        elif method == "adam" and not (options.method or continued) and plant.spec.n_free <= _MOST_POLISHED:
            plan = _adam_race(plan, seconds)
        else:
            plan = _penalty_path(plan, method, seconds, continued)
        if options.time_limit is None and (last := [*plan.phases, *plan.later][-1]).method != "adam":
            most = (_RACE_FINISH if pieces else _DEFAULT_SECONDS) / iteration_seconds(
                network, last.method, len(data.y)
            )
            plan = replace(plan, last_iterations=max(most, 2 if plan.plentiful else 2 * last.iterations))
        plans.append(replace(plan, starts=options.starts or (1 if continued else plan.starts)))
    return plans


def block_plans(plan: FitPlan) -> list[FitPlan]:
    """The same plan for each simpler form of the spec, if the data is too scarce to tell every weight."""
    if plan.form is None or plan.system is None or plan.plentiful or not plan.options.validation:
        return []
    masks = block_forms(plan.plant, plan.form.write(plan.plant.init(0), plan.system))
    return [replace(plan, zeros=np.pad(mask, (0, plan.network.n_weights - len(mask)))) for mask in masks]


def _growing_pieces(network: Network, system: Array | None, data: Dataset) -> list[tuple[int, int]]:
    """Each batch has twice the samples of the one before. There are none unless the data is plentiful."""
    steps, targets, n = len(data.y), np.count_nonzero(data.weight), network.n_state
    scale = output_span(data)
    if system is not None:
        poles = np.abs(np.linalg.eigvals(system[:n, :n]))
        scale = max(scale, min(-1 / np.log(poles[poles < 1].max(initial=0.5)), _SHORTEST_PIECE / 2))
    shortest, longest = max(_SHORTEST_PIECE, _TIME_SCALES * scale), max(data.lengths)
    samples = max(
        _FIRST_PIECES * min(shortest, longest), _FIRST_TARGETS * network.spec.n_free * steps / targets
    )
    if targets < _PLENTIFUL * network.spec.n_free or samples * 2 ** len(_RACE) > steps:
        return []
    batches: list[tuple[int, int]] = []
    while 2 * samples <= steps:
        count = min(_FIRST_PIECES * 2 ** (len(batches) // 2), _MOST_PIECES)
        length = int(min(max(samples / count, shortest), longest))
        batches.append((round(samples / length), length))
        samples *= 2
    return batches


def _race(plan: FitPlan, pieces: list[tuple[int, int]], seconds: float, continued: bool) -> FitPlan:
    *earlier, last = stages(plan.network.spec)
    settings = [*_RACE, *[_LATER] * len(pieces)]
    steps = [
        PathStep("lm", last, *setting, pieces=batch) for setting, batch in zip(settings, pieces, strict=False)
    ]
    raced = [] if continued else [replace(steps[0], stage=stage) for stage in earlier]
    raced += steps[: len(_RACE)]
    batches = zip(_RACE, pieces, strict=False)
    cost = sum(
        each[1] * iteration_seconds(plan.network, "lm", count * length) for each, (count, length) in batches
    )
    return replace(
        plan,
        phases=raced,
        later=[*steps[len(_RACE) :], _on_all_pieces(plan, pieces[0][1])],
        starts=int(np.clip(seconds / cost // 2 * 2, 1, _RACED_STARTS)),
        finalists=1,
    )


def _adam_race(plan: FitPlan, seconds: float) -> FitPlan:
    """Adam finds the basin, and lm its floor."""
    steps, window = len(plan.data.y), plan.window
    sweeps = -(-_RACED_UPDATES // steps_per_sweep(steps, window))
    *earlier, last = stages(plan.network.spec)
    phases = [PathStep("adam", stage, 1.0, sweeps, _RACED_RATES[0]) for stage in earlier]
    phases += [PathStep("adam", last, _WEAKEST / 16, sweeps, rate) for rate in _RACED_RATES]
    cost = len(phases) * sweeps * iteration_seconds(plan.network, "adam", steps, window)
    starts = int(np.clip(2 * seconds / cost // 2 * 2, 2, _MOST_STARTS))
    return replace(
        plan, phases=phases, later=[_on_all_pieces(plan, 1)], starts=starts, finalists=min(starts // 2, 2)
    )


def _on_all_pieces(plan: FitPlan, shortest: int) -> PathStep:
    """A batch fills the vectors and the cores, which one long record cannot."""
    steps = len(plan.data.y)
    length = min(max(steps // _MOST_PIECES, shortest, _LAST_PIECE), max(plan.data.lengths))
    return PathStep(
        "lm",
        stages(plan.network.spec)[-1],
        *_LATER,
        pieces=(2 * (steps // length + len(plan.data.lengths)), length),
    )


def _penalty_path(plan: FitPlan, method: str, seconds: float, continued: bool) -> FitPlan:
    options = plan.options
    *earlier, last = stages(plan.network.spec)
    # Adam's first rates would shake trained weights apart.
    rates = (0.0,) if method != "adam" else _ADAM_RATES[3:] if continued else _ADAM_RATES
    only_linear = plan.form is not None and not earlier
    stops_early = method == "adam" and len(plan.data.y) > _ADAM_PLENTY
    strengths = np.full(len(rates), _WEAKEST / 16 if stops_early else 1.0)
    if (
        options.l2 is None
        and options.validation
        and plan.penalised.any()
        and not (only_linear or stops_early)
    ):
        # A model that is trained on may be right already, and a little new data should then leave it so.
        strongest = 16 * _STRONGEST if continued else _STRONGEST
        strengths = np.geomspace(strongest, _WEAKEST, round(np.log(strongest / _WEAKEST) / np.log(4)) + 1)
    schedule = np.interp(np.linspace(0, 1, len(strengths)), np.linspace(0, 1, len(rates)), rates)
    steps = [] if continued else [(stage, 1.0, rates[0]) for stage in earlier]
    steps += [(last, float(s), float(rate)) for s, rate in zip(strengths, schedule, strict=True)]

    cost = iteration_seconds(plan.network, method, len(plan.data.y), plan.window)
    iterations = _PATH_ITERATIONS
    if method == "adam":
        iterations = int(np.clip(2 * seconds / cost / len(steps), 4, 30))
    elif method not in ("lm", "newton-cg"):
        iterations = int(np.clip(seconds / (cost * len(steps) * _MOST_STARTS), 150, 600))
    affordable = int(seconds / (cost * iterations * max(len(steps), 4)))
    # On a short record the choice is noisy, and starts are cheap.
    short = options.time_limit or (plan.system is not None and len(plan.data.y) < _SHORT)
    most = _MOST_STARTS * (2 if short and len(steps) > 1 else 1)
    starts = 1 if affordable < 2 and method != "lm" else int(np.clip(affordable // 2 * 2, 2, most))
    last_iterations = iterations // 2 if method == "adam" else inf
    if method == "adam" and options.time_limit and (options.starts or (1 if continued else starts)) == 1:
        iterations = last_iterations = _UNTIL_THE_LIMIT
    phases = [PathStep(method, stage, strength, iterations, rate) for stage, strength, rate in steps]
    return replace(plan, phases=phases, starts=starts, last_iterations=last_iterations)


def _penalised(spec: Spec) -> Array:
    """A physical parameter has no reason to be small, but a network inside a physical model has."""
    covered = [
        not p.fixed and (not spec.physical or (len(p.shape) == 2 and p.spread > 0)) for p in spec.parameters
    ]
    mask = np.repeat(np.array(covered, bool), [p.size for p in spec.parameters])
    mask[len(mask) - 2 * noise_outputs(spec) :] = False
    return mask


def _default_method(network: Network, form: AffineForm | None, data: Dataset) -> str:
    """From random weights, many cheap steps find a better basin than lm does, unless its own are quick."""
    spec, steps = network.spec, len(data.y)
    if spec.physical or form is not None:
        if spec.n_free <= _MOST_GUIDED:
            return "lm"
    elif iteration_seconds(network, "lm", steps) <= _QUICK_ITERATION:
        return "lm"
    return "adam" if steps >= BATCH_SIZE * WINDOW and not spec.physical else "lbfgs"
