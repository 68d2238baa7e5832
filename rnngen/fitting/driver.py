"""`fit`, which trains a model on measurements.

It reads, screens and scales the data, and leaves the course of the fit to `policy`.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from rnngen.errors import OptionError, ReportedWarning, warn
from rnngen.fitting.dataset import Measurements, in_order, read_measurements
from rnngen.fitting.networks import networks_for, own_delays, sample_time_for, state_size, without_delays
from rnngen.fitting.options import Options, checked_options
from rnngen.fitting.policy import Fitting
from rnngen.fitting.result import Origin, finished_model
from rnngen.fitting.runner import task_runner
from rnngen.fitting.scaling import balanced, choose_scalings, judges_by_difference
from rnngen.fitting.survey import outliers
from rnngen.model import Model
from rnngen.model.delays import undelayed
from rnngen.optim import options as checks
from rnngen.optim.blas import one_thread
from rnngen.sampling.rates import time_option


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
    window: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    threads: int | None = None,
) -> Model:
    """Trains a built-in or a spec file on u and y, or on files or DataFrames; or continues from a Model.

    A list of values for a size is a search. Whatever is left as None is chosen from the data. Ctrl-C
    returns the best model so far. docs/fitting.md describes each option.
    """
    options = checked_options(
        Options(method, seed, time_limit, l2, l1, starts, validation, max_iter, threads, window)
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
    delays = earlier.delays if earlier else own_delays(networks[0].spec)
    networks = [without_delays(network) for network in networks]
    start = earlier and undelayed(earlier)
    measures = judges_by_difference(networks[0].spec) and not given.audio
    with np.errstate(all="ignore"), one_thread():
        marked = outliers.error_codes(raw) if measures else np.zeros((len(raw.y), sum(given.widths)), bool)
        clean = outliers.without(raw, marked)
    scalings = (
        (earlier.input_scaling, earlier.output_scaling) if earlier else choose_scalings(networks[0], clean)
    )
    scaled = balanced(networks[0].spec, clean.scaled(*scalings, networks[0].dtype))
    size = None if searched else state_size(spec, sizes, networks[0].spec)
    with (
        task_runner(options.threads, options.time_limit, progress) as runner,
        np.errstate(all="ignore"),
        one_thread(),
    ):
        course = Fitting(
            networks, searched, size, scaled, delays, given.audio, options, start, executor, runner
        )
        outcome, found, spikes = course.run()
        runner.conclude(outcome.history[:, 0])
        marked[:, given.widths[0] :] |= spikes
        return finished_model(outcome, found, Origin(given, raw, marked, scalings, earlier), options, runner)
