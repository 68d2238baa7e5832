"""Plans a fit: its method, its path of penalties, its validation share and its number of starts.

Costs are estimates from the sizes alone, never timings, so that a seed always gives the same plan.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from rnngen.errors import OptionError
from rnngen.fitting import splits
from rnngen.fitting.affine import AffineForm, affine_form
from rnngen.fitting.dataset import Dataset, correlation_span
from rnngen.fitting.innovations import noise_outputs, with_noise_model
from rnngen.fitting.loss import BATCH_SIZE, WARMUP, WINDOW, is_reservoir, steps_per_sweep
from rnngen.optim import METHODS
from rnngen.optim import options as checks
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.runtime.shards import thread_count
from rnngen.runtime.weights import stages
from rnngen.spec.model import Spec

_STRONGEST, _WEAKEST = 64.0, 1 / 64
_MOST_STARTS = 12
LEAST_SPANS = 30
_UNTIL_THE_LIMIT = 100_000
# Seconds of one core for the search, and again for the last training, when there is no time limit.
_DEFAULT_SECONDS = 10.0
_MOST_MATRIX_SIZE, _MOST_ASKED_STARTS = 10_000, 10_000
# A search by lm takes only as many records as have this many initial states.
_MOST_EXCERPT_STATES = 600
_SAMPLES_PER_WEIGHT = 25
# With more targets than this, adam needs no search for a penalty: it stops early instead.
_PLENTY = 20_000
_ADAM_RATES = (0.02, 0.01, 0.01, 0.005, 0.002, 0.001, 0.0003)


@dataclass(frozen=True)
class Options:
    """The caller's choices. None leaves one to the plan."""

    method: str | None
    seed: int
    time_limit: float | None
    l2: float | None
    l1: float
    starts: int | None
    validation: float | None
    max_iter: int | None
    threads: Any


def checked_options(given: Options) -> Options:
    def optional(check: Any, name: str, *rules: Any, **named_rules: Any) -> Any:
        value = getattr(given, name)
        return None if value is None else check(name, value, *rules, **named_rules)

    time_limit = optional(checks.number, "time_limit", below=None)
    return Options(
        optional(checks.choice, "method", METHODS),
        checks.count("seed", given.seed, least=0),
        None if time_limit == inf else time_limit,
        optional(checks.number, "l2", zero=True),
        optional(checks.number, "l1", zero=True) or 0.0,
        optional(checks.count, "starts", most=_MOST_ASKED_STARTS),
        optional(checks.number, "validation", zero=True, below=1),
        optional(checks.count, "max_iter", least=0, most=sys.maxsize),
        thread_count(given.threads),
    )


@dataclass(frozen=True)
class PathStep:
    """One step along the regularisation path. The L2 weight is `strength` times the noise's variance."""

    stage: int
    strength: float
    rate: float  # for adam


@dataclass(frozen=True, eq=False)
class FitPlan:
    plant: Network
    network: Network  # the plant, with its noise model if it has one
    system: Array | None  # a linear start
    options: Options
    method: str
    phases: list[PathStep]
    form: AffineForm | None  # of the first stage, if that is a free linear system
    penalised: Array  # the weights that the automatic L2 penalty covers
    excerpt: Dataset  # what the starts train on
    starts: int
    phase_iterations: int
    last_iterations: float
    last_method: str  # for the training on all the data

    def is_linear(self, phase: PathStep) -> bool:
        return self.form is not None and phase.stage == stages(self.network.spec)[0]


def make_plans(
    plants: Sequence[Network], systems: Sequence[Array | None], data: Dataset, noise: Array | None, options: Options, continued: bool
) -> list[FitPlan]:
    """They share their excerpt and their folds, so that their validation errors compare."""
    networks = [each if noise is None else Network(with_noise_model(each.spec, noise), each.dtype) for each in plants]
    specs, steps = [network.spec for network in networks], len(data.y)
    forms = [affine_form(plant) for plant in plants]
    methods = [
        options.method or _default_method(spec, form, data) for spec, form in zip(specs, forms, strict=True)
    ]
    enough = max(map(_enough_steps, specs))
    # A slow plant shows little of itself in a short stretch.
    span = correlation_span(np.nan_to_num(data.y - np.nanmean(data.y, axis=0)))
    enough = int(np.clip(LEAST_SPANS * span, enough, 4 * enough))
    kept = steps if "adam" in methods or steps < 2 * enough else enough
    if "lm" in methods and "adam" not in methods:
        kept = min(kept, *(_most_searched_steps(spec, data) for spec in specs))
    excerpt = splits.excerpt(data, kept)
    if options.validation is None:
        needed = len(specs) > 1 or _penalised(specs[0]).any()
        share = 0.1 if "adam" in methods and steps > _PLENTY else 0.25
        options = replace(options, validation=share if needed else 0.0)
    seconds = _search_seconds(options) / len(specs)
    return [
        _plan(*each, data, excerpt, options, seconds, continued)
        for each in zip(plants, networks, systems, forms, methods, strict=True)
    ]


def _search_seconds(options: Options) -> float:
    return _DEFAULT_SECONDS if options.time_limit is None else 0.8 * options.time_limit


def _plan(
    plant: Network,
    network: Network,
    system: Array | None,
    form: AffineForm | None,
    method: str,
    data: Dataset,
    excerpt: Dataset,
    options: Options,
    seconds: float,
    continued: bool,
) -> FitPlan:
    spec = network.spec
    size = spec.n_free if is_reservoir(spec) else _size(spec, data)
    if options.method == "lm" and size > _MOST_MATRIX_SIZE:
        raise OptionError(
            f"lm takes up to {_MOST_MATRIX_SIZE:,} weights and initial states, not {size:,}: "
            "leave the method to fit, or choose adam or lbfgs"
        )
    last_method = "lbfgs" if method == "lm" and not (options.method or _lm_takes_all(spec, data)) else method
    numbers, penalised = stages(spec), _penalised(spec)

    # Adam's first rates would shake trained weights apart.
    rates = (0.0,) if method != "adam" else _ADAM_RATES[3:] if continued else _ADAM_RATES
    phases = [] if continued else [PathStep(stage, 1.0, rates[0]) for stage in numbers[:-1]]
    only_linear = form is not None and len(numbers) == 1
    stops_early = method == "adam" and np.count_nonzero(data.weight) > _PLENTY
    strengths = np.full(len(rates), _WEAKEST**2 if stops_early else 1.0)
    if options.l2 is None and options.validation and penalised.any() and not (only_linear or stops_early):
        # From random weights, the strongest penalties would only crush the network.
        strongest = _STRONGEST if len(numbers) > 1 or continued else _STRONGEST / 16
        strengths = np.geomspace(strongest, _WEAKEST, round(np.log(strongest / _WEAKEST) / np.log(4)) + 1)
    schedule = np.interp(np.linspace(0, 1, len(strengths)), np.linspace(0, 1, len(rates)), rates)
    phases += [
        PathStep(numbers[-1], float(s), float(rate)) for s, rate in zip(strengths, schedule, strict=True)
    ]

    cost = _seconds_per_iteration(network, method, excerpt)
    iterations = 12
    if method not in ("lm", "newton-cg"):
        iterations = int(np.clip(seconds / (cost * len(phases) * _MOST_STARTS), 150, 600))
    last: float = inf
    if method == "adam":
        iterations = int(np.clip(2 * seconds / cost / len(phases), 4, 30))
        last = iterations // 2
    elif options.time_limit is None:
        last = max(_DEFAULT_SECONDS / _seconds_per_iteration(network, last_method, data), 2 * iterations)
    affordable = int(seconds / (cost * iterations * max(len(phases), 4)))
    # On a short record the choice is noisy, so time that was offered goes into more starts.
    most = _MOST_STARTS * (2 if options.time_limit and excerpt is data and len(phases) > 1 else 1)
    alone = continued or (affordable < 2 and method != "lm")
    starts = options.starts or (1 if alone else int(np.clip(affordable // 2 * 2, 2, most)))
    if method == "adam" and options.time_limit and starts == 1:
        iterations = last = _UNTIL_THE_LIMIT
    return FitPlan(
        plant, network, system, options, method, phases, form, penalised, excerpt, starts, iterations, last, last_method
    )


def _penalised(spec: Spec) -> Array:
    """A physical parameter has no reason to be small, but a network inside a physical model has."""
    covered = [
        not p.fixed and (not spec.physical or (len(p.shape) == 2 and p.spread > 0)) for p in spec.parameters
    ]
    mask = np.repeat(np.array(covered, bool), [p.size for p in spec.parameters])
    mask[len(mask) - 2 * noise_outputs(spec) :] = False
    return mask


def _size(spec: Spec, data: Dataset) -> int:
    return spec.n_free + spec.n_state * len(data.lengths)


def _enough_steps(spec: Spec) -> int:
    """Samples to search on: enough to pin the weights down, and more while they are cheap."""
    return max(
        _SAMPLES_PER_WEIGHT * spec.n_free // spec.n_outputs, int(0.007 / _seconds_per_step(spec, "lm"))
    )


def _most_size(spec: Spec) -> int:
    return 2000 if spec.physical else 1000


def _most_searched_steps(spec: Spec, data: Dataset) -> int:
    """Each record adds a state to lm's matrix, so of very many records it searches on only some."""
    if _size(spec, data) <= _most_size(spec) or not spec.n_state:
        return len(data.y)
    records = min(_most_size(spec) - spec.n_free, _MOST_EXCERPT_STATES) // spec.n_state
    return len(data.y) * min(records, len(data.lengths)) // len(data.lengths) if records > 3 else len(data.y)


def _lm_takes_all(spec: Spec, data: Dataset) -> bool:
    quick = spec.physical or _seconds_per_step(spec, "lm") * len(data.y) <= 1.5
    return quick and _size(spec, data) <= _most_size(spec)


def _default_method(spec: Spec, form: AffineForm | None, data: Dataset) -> str:
    steps, searched = len(data.y), _most_searched_steps(spec, data)
    if _size(spec, data) > _most_size(spec):
        suits = _SAMPLES_PER_WEIGHT * spec.n_free // spec.n_outputs <= searched < steps
    else:
        # From a linear start, lm gets further on an excerpt than adam does on everything.
        suits = _lm_takes_all(spec, data) or form is not None
    if spec.physical:
        return "lm" if suits else "lbfgs"
    if suits and _seconds_per_step(spec, "lm") * min(searched, _enough_steps(spec)) <= 0.1:
        return "lm"
    return "adam" if steps >= BATCH_SIZE * WINDOW else "lbfgs"


def _seconds_per_step(spec: Spec, method: str) -> float:
    """One iteration's cost for each sample, as measured on one AVX2 core."""
    n, state = spec.n_free, spec.n_state
    gradient = 5e-8 + 2e-10 * spec.n_weights + 1e-9 * sum(equation.value.size for equation in spec.equations)
    if method == "lm":
        return 4 * gradient + (n + state) * (2.8e-11 * n * spec.n_outputs + 5e-11 * state**2 + 2e-9)
    return gradient * (30 if method == "newton-cg" else 2)


def _seconds_per_iteration(network: Network, method: str, data: Dataset) -> float:
    spec, itemsize, steps = network.spec, network.dtype.itemsize, len(data.y)
    if method == "adam":
        batch = BATCH_SIZE * min(WINDOW + WARMUP, steps)
        gradient = _seconds_per_step(spec, method) / 2
        return steps_per_sweep(steps) * (4e-4 + batch * gradient * itemsize / 16) + steps * gradient
    solving = 1e-3 + 5e-11 * _size(spec, data) ** 3 if method == "lm" else 1e-4
    return solving + steps * _seconds_per_step(spec, method)
