"""`fit`, which trains a model on measurements.

It scales the data, plans, runs the starts, chooses among their candidates, and trains those on everything.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np

from rnngen.errors import DataError, OptionError, ReportedWarning, warn
from rnngen.fitting.dataset import Measurements, in_order, read_measurements
from rnngen.fitting.loss import Loss, compile_kernels
from rnngen.fitting.networks import networks_for, sample_time_for
from rnngen.fitting.order import state_size, with_enough_states
from rnngen.fitting.plan import FitPlan, Options, checked_options, make_plans
from rnngen.fitting.refit import prior_of, refit, with_states
from rnngen.fitting.runner import task_runner
from rnngen.fitting.scaling import balanced, choose_scalings
from rnngen.fitting.search import Search, SearchResult
from rnngen.fitting.uncertainty import standard_errors
from rnngen.model import Model, Training
from rnngen.optim import options as checks
from rnngen.runtime.arrays import Array
from rnngen.sampling.rates import same_rate, time_option

# Shares of the time limit at which the search ends, if it saw part or all of the data, and training ends.
_SEARCH_ON_PART, _SEARCH_ON_ALL, _TRAINING = 0.5, 0.8, 0.96
_MOST_STANDARD_ERRORS = 2000


def fit(
    spec: Any,
    u: Any = None,
    y: Any = None,
    *,
    data: Any = None,
    inputs: Any = None,
    outputs: Any = None,
    time: Any = None,
    sep: str | None = None,
    decimal: str | None = None,
    skip: int | None = None,
    sheet: str | int | None = None,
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
    executor: Any = None,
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
    if progress not in (None, True, False):
        raise OptionError(f"progress must be True or False, not {progress!r}")
    earlier = spec if isinstance(spec, Model) else None
    time = time_option(time, earlier.time_step) if earlier else time
    reading = {"time": time, "sep": sep, "decimal": decimal, "skip": skip, "sheet": sheet}
    given = read_measurements(u, y, data, inputs, outputs, sample_weight, earlier, **reading)
    if sample_time is not None:
        sample_time = checks.number("sample_time", sample_time)
    given = replace(
        given, sample_time=sample_time_for(spec, given.timed, sample_time), stamps_declined=time is False
    )
    model = train(spec, given, options, sizes, dtype, executor, progress)
    for warning in model.training.warnings if model.training else ():
        warn(warning, ReportedWarning)
    return model


def train(
    spec: Any,
    given: Measurements,
    options: Options,
    sizes: Any = None,
    dtype: Any = None,
    executor: Executor | None = None,
    progress: bool | None = False,
) -> Model:
    """`fit`, once its data is read and its options are checked."""
    earlier = spec if isinstance(spec, Model) else None
    searched, networks = networks_for(spec, given, sizes, dtype)
    raw = [given.checked(network.spec) for network in networks][0]  # noqa: RUF015  (checks them all)
    given, raw = in_order(given, raw, networks[0].spec, earlier)
    scalings = (
        (earlier.input_scaling, earlier.output_scaling) if earlier else choose_scalings(networks[0], raw)
    )
    scaled = balanced(networks[0].spec, raw.scaled(*scalings, networks[0].dtype))
    plans = make_plans(networks, scaled, options, continued=earlier is not None)
    for plan in plans:
        compile_kernels(plan.network, [plan.excerpt, scaled], plan.method, options.threads)

    with task_runner(options.threads, options.time_limit, progress) as runner, np.errstate(all="ignore"):
        excerpt_start = whole_start = None
        if earlier is not None:
            excerpt_start, whole_start = (
                with_states(Loss(networks[0], part, 1), earlier.w, earlier.state, earlier.prior)
                for part in (plans[0].excerpt, scaled)
            )
        search, scores = Search(scaled, excerpt_start, runner, executor), dict[FitPlan, float]()
        share = _SEARCH_ON_ALL if plans[0].excerpt is scaled else _SEARCH_ON_PART
        if not searched and (size := state_size(spec, sizes, networks[0].spec)):
            plans[0], tried = with_enough_states(plans[0], size, search, share)
            if len(tried) > 1:
                searched, scores = [size], tried
        if not (results := search.run(plans, share)):
            raise DataError(
                f"{networks[0].spec.name} gives no finite loss and gradient on this data from any start: "
                "check its initial values, bounds and sample time, the penalties, "
                "and any sqrt, log or division at zero"
            )
        scores = scores or {each.plan: each.selection.score for each in results if searched}
        found = min(results, key=lambda each: each.selection.score)
        cut_short = all(start[-1].phase == 0 for start in found.starts)
        plan, runs, stress_test, selection = found if cut_short else _linear_fallback(found, search)
        point, bounded = refit(
            plan, scaled, stress_test, selection, whole_start, runner, runner.deadline_at(_TRAINING)
        )

        loss = Loss(plan.network, scaled, options.threads)
        stage = plan.phases[selection.phase].stage
        errors, warnings = _diagnosis(loss, point.x, stage, bounded, cut_short, given.input_names)
        history, (squares, weights) = np.array(point.history).reshape(-1, 2), selection.held_squares
        mean_square = np.average(loss.errors(point.x) ** 2, axis=0, weights=scaled.weight)
        unit = np.abs(scalings[1].scale)
        training = Training(
            method=plan.method,
            reason="interrupted" if runner.interrupt.is_set() else point.reason,
            seed=options.seed,
            seconds=runner.seconds,
            starts=len(runs),
            l2=point.l2,
            l1=options.l1,
            history=history[:, 0],
            validation_history=history[:, 1],
            rmse=np.sqrt(mean_square) * unit,
            validation_rmse=np.sqrt(squares / weights) * unit if weights.any() else None,
            standard_errors=errors,
            warnings=tuple(warnings),
            search=tuple(
                ({name: each.network.spec.sizes[name] for name in searched}, score)
                for each, score in scores.items()
            ),
        )
        w, states = loss.parts(point.x)
        return Model(
            plan.network,
            w,
            input_scaling=scalings[0],
            output_scaling=scalings[1],
            input_names=earlier.input_names if earlier and not given.input_names else given.input_names,
            output_names=earlier.output_names if earlier and not given.output_names else given.output_names,
            sample_time=earlier.sample_time if earlier and not given.sample_time else given.sample_time,
            time_step=_time_step(given, earlier),
            state=states[0],
            prior=prior_of(loss, point.x),
            training=training,
        )


def _time_step(given: Measurements, earlier: Model | None) -> float | None:
    """That of the time stamps, if the sample time is in another unit than theirs; 0 if they were declined."""
    if given.stamps_declined:
        return 0.0
    step = given.timed.sample_time if given.timed else earlier and earlier.time_step
    sample_time = given.sample_time or (earlier and earlier.sample_time)
    return step if step and sample_time and not same_rate(step, sample_time) else None


def _linear_fallback(found: SearchResult, search: Search) -> SearchResult:
    """If the linear part is all there will be, it is searched for just as a linear fit would."""
    plan, runner = found.plan, search.runner
    if (
        not plan.is_linear(plan.phases[found.selection.phase])
        or plan.is_linear(plan.phases[-1])
        or plan.method == "adam"
    ):
        return found
    plan = plan.first_phase_only()
    again = search.run([plan], _SEARCH_ON_ALL)
    if again and monotonic() < runner.deadline_at(_SEARCH_ON_ALL) and not runner.interrupt.is_set():
        return again[0]
    return search.result_of(plan, [start[:1] for each in (*again, found) for start in each.starts])


def _diagnosis(
    loss: Loss, x: Array, stage: int, bounded: bool, cut_short: bool, names: Sequence[str] | None
) -> tuple[Array | None, list[str]]:
    """A physical model's standard errors, and the warnings for a fit that trained up to `stage`."""
    spec = loss.network.spec
    errors, warnings = (
        standard_errors(loss, x) if spec.physical and len(x) <= _MOST_STANDARD_ERRORS else (None, [])
    )
    if not spec.physical and (still := np.flatnonzero(np.ptp(loss.data.u, axis=0) == 0)).size:
        columns = ", ".join(names[i] if names else f"column {i}" for i in still.tolist())
        warnings.append(
            f"the input is constant in {columns}, so the model cannot know the effect of a change there"
        )
    if not bounded:
        warnings.append("every model found grows without bound on new input: do not trust long simulations")
    if left := ", ".join(p.name for p in spec.parameters if p.stage > stage and p.size and not p.fixed):
        cause = (
            f"the fit ended before it reached {left}"
            if cut_short
            else f"training {left} gave no reliable gain"
        )
        warnings.append(f"{cause}, so they keep their initial values")
    return errors, warnings
