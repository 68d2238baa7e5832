"""`fit`: takes a spec and measurements; gives a trained model.

It scales the data, plans, runs the starts, chooses among their candidates, and trains those on everything.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, inf
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from rnngen.errors import DataError, OptionError
from rnngen.fitting.choice import Trial, Verdict, choose
from rnngen.fitting.crew import Crew, crew_for
from rnngen.fitting.dataset import Dataset, Given, gather
from rnngen.fitting.descent import Point
from rnngen.fitting.finish import finish, prior_of, with_states
from rnngen.fitting.loss import Loss, compile_kernels
from rnngen.fitting.model import Model
from rnngen.fitting.networks import networks_for
from rnngen.fitting.parts import Scaling, Training
from rnngen.fitting.plan import Options, Plan, checked_options, make_plans
from rnngen.fitting.scaling import balanced, choose_scalings
from rnngen.fitting.start import Candidate, run_remotely, run_start
from rnngen.fitting.uncertainty import standard_errors
from rnngen.optim import options as checks
from rnngen.runtime.arrays import Array

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Shares of the time limit at which the search ends, if it saw part or all of the data, and training ends.
_SEARCH_ON_PART, _SEARCH_ON_ALL, _TRAINING = 0.5, 0.8, 0.96
_SEARCH_ITERATIONS = 0.7
_MOST_UNCERTAIN = 2000


def fit(
    spec: Any,
    u: Any = None,
    y: Any = None,
    *,
    data: Any = None,
    inputs: Any = None,
    outputs: Any = None,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    method: str | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    sample_time: float | None = None,
    dtype: Any = None,
    sample_weight: Any = None,
    l2: float | None = None,
    l1: float = 0.0,
    starts: int | None = None,
    validation: float | None = None,
    max_iter: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    threads: int | None = None,
) -> Model:
    """Trains a built-in or a spec file on u and y, or on files or DataFrames; or continues from a Model.

    A list of values for a size is a search. Whatever is left as None is chosen from the data. Ctrl-C
    returns the best model so far. docs/fitting.md describes each option.
    """
    options = checked_options(
        Options(method, seed, time_limit, l2, l1, starts, validation, max_iter, threads)
    )
    if executor is not None and not hasattr(executor, "submit"):
        raise OptionError(f"executor must be a concurrent.futures executor, not {executor!r}")
    earlier = spec if isinstance(spec, Model) else None
    given = gather(u, y, data, inputs, outputs, sample_weight, earlier)
    if sample_time is not None:
        given = replace(given, sample_time=checks.number("sample_time", sample_time))
    searched, networks = zip(*networks_for(spec, given, sizes, given.sample_time, dtype), strict=True)
    raw = [given.checked(network.spec) for network in networks][0]  # noqa: RUF015  (checks them all)
    scalings = (
        (earlier.input_scaling, earlier.output_scaling) if earlier else choose_scalings(networks[0], raw)
    )
    scaled = balanced(networks[0].spec, raw.scaled(*scalings))
    plans = make_plans(networks, scaled, options, continued=earlier is not None)
    for plan in plans:
        compile_kernels(plan.network, [plan.excerpt, scaled], plan.method)

    with crew_for(options.threads, options.time_limit, progress) as crew, np.errstate(all="ignore"):
        begun = resumed = None
        if earlier is not None:
            begun, resumed = (
                with_states(Loss(networks[0], part, 1), earlier.w, earlier.state, earlier.prior)
                for part in (plans[0].excerpt, scaled)
            )
        share = _SEARCH_ON_ALL if plans[0].excerpt is scaled else _SEARCH_ON_PART
        found = _search(plans, begun, crew, executor, crew.moment(share))
        judged = {plan: _judged(plan, scaled, starts) for plan, starts in found.items()}
        scores = {plan: verdict.score for plan, (_, verdict) in judged.items()}
        plan = min(scores, key=scores.__getitem__)
        (trial, verdict), lines = judged[plan], found[plan]
        fell_back = plan.is_linear(plan.rungs[verdict.rung]) and not plan.is_linear(plan.rungs[-1])
        if fell_back and plan.method != "adam":
            # The linear part is all there will be: search for it just as a linear fit would.
            plan, firsts, deadline = (
                plan.first_rung_only(),
                [line[:1] for line in lines],
                crew.moment(_SEARCH_ON_ALL),
            )
            lines = _search([plan], None, crew, executor, deadline, optional=True).get(plan, [])
            if not lines or monotonic() > deadline or crew.interrupt.is_set():
                lines += firsts
            trial, verdict = _judged(plan, scaled, lines)
        point, steady = finish(plan, scaled, trial, verdict, resumed, crew, crew.moment(_TRAINING))

        loss = Loss(plan.network, scaled, options.threads)
        training = replace(
            _training(plan, loss, point, verdict, scalings[1], steady),
            starts=len(lines),
            search=tuple(
                (tried, scores[p]) for tried, p in zip(searched, plans, strict=True) if tried and p in scores
            ),
            seconds=crew.seconds,
        )
        if crew.interrupt.is_set():
            training = replace(training, reason="interrupted")
        return _model(loss, point, scalings, given, earlier, training)


def _judged(plan: Plan, data: Dataset, lines: list[list[Candidate]]) -> tuple[Trial, Verdict]:
    trial = Trial(plan, data, [line[0] for line in lines])
    return trial, choose(plan, trial, lines)


def _search(
    plans: list[Plan],
    begun: Array | None,
    crew: Crew,
    executor: Executor | None,
    deadline: float,
    optional: bool = False,
) -> dict[Plan, list[list[Candidate]]]:
    """Each plan's starts. Every plan has its first start before any has its second."""
    jobs = sorted(((number, plan) for plan in plans for number in range(plan.starts)), key=lambda job: job[0])
    max_iter = plans[0].options.max_iter
    iterations = inf if max_iter is None else ceil(_SEARCH_ITERATIONS * max_iter)
    seconds = deadline - monotonic()
    results: list[list[Candidate] | None] = [None] * len(jobs)
    if executor is not None and not crew.interrupt.is_set():
        tasks = [partial(run_remotely, plan, number, begun, iterations, seconds) for number, plan in jobs]
        results = crew.run_on(executor, "searching", tasks, deadline)
    durations: list[float] = []

    def task(index: int, threads: int) -> None:
        number, plan = jobs[index]
        now = monotonic()
        late = number > 0 and deadline - now < 0.6 * np.median(durations or [0])
        if (late or crew.interrupt.is_set()) and (optional or any(results)):
            return
        until = min(deadline, now + seconds * crew.threads / len(plans))
        results[index] = run_start(plan, number, begun, crew.allowance(iterations, until), threads)
        durations.append(monotonic() - now)

    # Whatever an executor has lost runs here.
    if missing := [partial(task, index) for index, result in enumerate(results) if result is None]:
        crew.run("searching", missing)
    found: dict[Plan, list[list[Candidate]]] = {}
    for (_, plan), result in zip(jobs, results, strict=True):
        if result:
            found.setdefault(plan, []).append(result)
    if not (found or optional):
        raise DataError(
            f"{plans[0].network.spec.name} gives no finite loss and gradient on this data from any start: "
            "check its initial values, bounds and sample time, and any sqrt, log or division at zero"
        )
    return found


def _training(
    plan: Plan, loss: Loss, point: Point, verdict: Verdict, scaling: Scaling, steady: bool
) -> Training:
    spec, (squares, weights) = plan.network.spec, verdict.held_squares
    errors = None
    warnings: list[str] = []
    if spec.physical and len(point.x) <= _MOST_UNCERTAIN:
        errors, warnings = standard_errors(loss, point.x)
    if not steady:
        warnings.append("every model found grows without bound on new input: do not trust long simulations")
    stage = plan.rungs[verdict.rung].stage
    if left := ", ".join(p.name for p in spec.parameters if p.stage > stage and p.size and not p.fixed):
        warnings.append(f"training {left} gave no reliable gain, so they keep their initial values")
    history = np.array(point.history).reshape(-1, 2)
    mean_square = np.average(loss.errors(point.x) ** 2, axis=0, weights=loss.data.weight)
    return Training(
        method=plan.method,
        reason=point.reason,
        seed=plan.options.seed,
        l2=point.l2,
        l1=plan.options.l1,
        history=history[:, 0],
        validation_history=history[:, 1],
        rmse=np.sqrt(mean_square) * np.abs(scaling.scale),
        validation_rmse=np.sqrt(squares / weights) * np.abs(scaling.scale) if weights.any() else None,
        standard_errors=errors,
        warnings=tuple(warnings),
    )


def _model(
    loss: Loss,
    point: Point,
    scalings: tuple[Scaling, Scaling],
    given: Given,
    earlier: Model | None,
    training: Training,
) -> Model:
    w, states = loss.parts(point.x)
    return Model(
        loss.network,
        w,
        input_scaling=scalings[0],
        output_scaling=scalings[1],
        input_names=earlier.input_names if earlier and not given.input_names else given.input_names,
        output_names=earlier.output_names if earlier and not given.output_names else given.output_names,
        sample_time=earlier.sample_time if earlier and not given.sample_time else given.sample_time,
        state=states[0],
        prior=prior_of(loss, point.x),
        training=training,
    )
