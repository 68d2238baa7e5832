"""Train a model on measured inputs and outputs, and score it beside a linear one and an ARX fit.

  rnngen fit statespace train.csv --inputs u --outputs y --test test.csv -o plant.rnn --report plant.html
  rnngen fit statespace run1.csv run2.csv --inputs 'valve,feed rate' --outputs level,heat -D nx=4 -o mimo.rnn

Each file is one record: text, a workbook, Parquet, .mat, .npy or .npz. WAV files go in pairs, input then
target. A time column sets the order and the sample time, and shows lost rows and pauses.
With no other option, fit chooses the method, the regularisation and when to stop from the training data.
Test records are only scored. Ctrl-C keeps the best model so far. `rnngen show SPEC` lists the sizes for -D.
"""

from __future__ import annotations

import argparse
import math
import os
import sys
import tempfile
import warnings
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import rnngen
from rnngen.cli import options
from rnngen.errors import FileError, ReportedWarning, warn
from rnngen.optim.driver import METHODS
from rnngen.optim.options import count, number

if TYPE_CHECKING:
    from rnngen.data import Record

_PASSED_ON = (
    "method", "seed", "sample_time", "dtype", "l2", "l1", "starts", "validation", "max_iter", "threads",
    "window",
)  # fmt: skip
# A starved linear model would flatter the other, so part of a time limit is set aside for it: a share, or
# a moment if the limit can spare one.
_LINEAR_SHARE, _LINEAR_MOST_SHARE = 0.05, 0.2
_LINEAR_MOMENT, _LINEAR_LEFTOVER_SECONDS = 0.5, 3.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SPEC DATA... [options]"
    add = parser.add_argument
    add("spec", metavar="SPEC", help="a built-in (see `rnngen list`), a .toml file, or a model to train on")
    add("data", metavar="DATA", nargs="+", help="the training records")

    add = parser.add_argument_group("data").add_argument
    columns = partial(add, metavar="COLUMNS", action="append")
    columns("--inputs", help="names, or numbers from 1, with commas between (default: u, u1...); '' for none")
    columns("--outputs", help="the columns to predict, likewise (default: y, y1...); cells may be empty")
    add("--weight", metavar="COLUMN", help="the column of the training samples' weights")
    add(
        "--sample-time", metavar="DT", type=float, help="time between samples (default: from the time column)"
    )
    add("--test", metavar="FILE", nargs="+", action="extend", default=[], help="records to score")
    columns("--test-inputs", help="the test records' inputs, if they have other names")
    columns("--test-outputs", help="the test records' outputs, if they have other names")
    add(
        "--init",
        metavar="N",
        type=int,
        help="when scoring, the first N outputs set the state (default: 50, or a tenth of a short record)",
    )

    options.add_reading(parser)

    add = parser.add_argument_group("training").add_argument
    about = "set a size, -D nh=20, or search among several, -D nh=4,8,16"
    add("-D", type=options.size_choices, help=about, **options.SIZES)
    add("--method", metavar="M", choices=METHODS, help=f"{', '.join(METHODS)} (default: by the size)")
    add("--seed", metavar="N", type=int, help="with no time limit, a seed gives one model (default: 0)")
    add(
        "--time-limit",
        metavar="S",
        type=float,
        help="seconds of training, the linear model's too, but not compilation",
    )
    add("--max-iter", metavar="N", type=int, help="stop each start after N iterations")
    add("--starts", metavar="N", type=int, help="how many random starts (default: by their cost)")
    add("--validation", metavar="SHARE", type=float, help="of the training data to hold out; 0 for none")
    add(
        "--window",
        metavar="N",
        type=int,
        help="the samples in each training window, for methods that use windows (default: from the data)",
    )
    add("--l2", metavar="X", type=float, help="the L2 penalty's weight (default: chosen by validation)")
    add("--l1", metavar="X", type=float, help="the L1 penalty's weight (default: 0)")
    add("--dtype", choices=("float64", "float32"), help="the model's precision (default: float64)")
    add("--threads", metavar="N", type=int, help="how many to train on (default: all usable cores)")
    add("--scheduler", metavar="ADDRESS", help="run the starts on a Dask cluster: tcp://HOST:8786")

    add = parser.add_argument_group("results").add_argument
    add("-o", "--output", metavar="FILE", help="save the model, as in -o plant.rnn")
    add("--report", metavar="FILE", help="write an HTML page with plots of the fit and its residuals")
    add("--no-linear", action="store_true", help="skip the linear model, but not the ARX fit")
    add("-q", "--quiet", action="store_true", help="show no progress")


def run(arguments: argparse.Namespace) -> int:
    from rnngen.cli.cluster import dask_executor
    from rnngen.report import assess

    warnings.simplefilter("ignore", ReportedWarning)  # they follow the table
    sources = [arguments.spec, *arguments.data, *arguments.test]
    options.check_destinations({"-o": arguments.output, "--report": arguments.report}, sources)
    options.spare_other_kinds("-o", arguments.output, options.MODELS)
    options.spare_other_kinds("--report", arguments.report, (".html",))
    earlier = rnngen.load(arguments.spec) if options.is_model(arguments.spec) else None
    training, tests = _records(arguments, earlier)
    limit, reserve = arguments.time_limit, 0.0
    wants_linear = not arguments.no_linear and arguments.spec != "linear"
    if limit is not None and number("--time-limit", limit, below=None) < math.inf and wants_linear:
        reserve = max(_LINEAR_SHARE * limit, min(_LINEAR_MOMENT, _LINEAR_MOST_SHARE * limit))
    with dask_executor(arguments.scheduler) if arguments.scheduler is not None else nullcontext() as executor:
        model = rnngen.fit(
            earlier or arguments.spec,
            data=training,
            time=False if arguments.time is False else None,
            sizes=dict(arguments.sizes) or None,
            time_limit=limit and limit - reserve,
            executor=executor,
            progress=not arguments.quiet,
            **options.given(arguments, _PASSED_ON),
        )
        # Saved at once: nothing that follows, nor a second Ctrl-C, can lose it.
        if arguments.output:
            _save(model, arguments.output)

    interrupted = model.training is not None and model.training.reason == "interrupted"
    linear = _linear(model, training, arguments, reserve) if wants_linear and not interrupted else None
    assessment = assess(model, training, tests, init=arguments.init, linear=linear or False)
    try:
        if arguments.report:
            assessment.save(arguments.report)
            print(f"The report is in {arguments.report}", file=sys.stderr)
    finally:
        if not arguments.output:
            print("The model is not saved: -o plant.rnn keeps it.", file=sys.stderr)
        print(assessment)
    return 130 if interrupted else 0


def _save(model: rnngen.Model, path: str) -> None:
    """The training may have taken hours, so a model that cannot go where it should goes where it can."""
    try:
        model.save(path)
    except FileError as error:
        raise FileError(f"{error}. {_rescue(model)}") from error
    print(f"The model is in {path}", file=sys.stderr)


def _rescue(model: rnngen.Model) -> str:
    with suppress(OSError):
        spare = os.path.join(folder := tempfile.mkdtemp(prefix="rnngen-"), "model.rnn")
        with suppress(FileError):
            model.save(spare)
            return f"The model is in {spare} instead."
        os.rmdir(folder)
    # A terminal or a pipe needs no room on a disk.
    if not os.path.isfile("/dev/stdout"):
        with suppress(FileError):
            model.save("/dev/stdout")
            return "The model is on standard output instead: save that text as a file."
    return "There is no room for it in the temporary folder either."


def _records(
    arguments: argparse.Namespace, earlier: rnngen.Model | None
) -> tuple[list[Record], list[Record]]:
    from rnngen.data import read_records
    from rnngen.report.scores import conformed, require_samples_after
    from rnngen.sampling.rates import common_rate

    def first_given(*choices: Any) -> Any:
        return next((choice for choice in choices if choice is not None), None)

    init = count("--init", arguments.init or 0, least=0)
    inputs = first_given(arguments.inputs, earlier and earlier.input_names)
    outputs = first_given(arguments.outputs, earlier and earlier.output_names)
    reading = options.reading(arguments, earlier.time_step if earlier else None)
    training = read_records(arguments.data, inputs, outputs, arguments.weight, **reading)
    first, tests = training[0], []
    if arguments.test:
        tests = read_records(
            arguments.test,
            first_given(arguments.test_inputs, inputs, first.input_names),
            first_given(arguments.test_outputs, outputs, first.output_names),
            **reading,
        )
    if not arguments.quiet:
        options.describe(training + tests)
    timed = common_rate(training)
    step = first_given(timed and timed.sample_time, arguments.sample_time, earlier and earlier.time_step)
    names: dict[str, Any] = {"input_names": first.input_names, "output_names": first.output_names}
    # Under the training columns' names, the tests follow them into the model's order.
    training, tests = (
        [
            replace(conformed(record, first.input_names, first.output_names, step), **names)
            for record in records
        ]
        for records in (training, tests)
    )
    require_samples_after(init, tests)
    return training, tests


def _linear(
    model: rnngen.Model, training: list[Record], arguments: argparse.Namespace, reserve: float
) -> rnngen.Model | None:
    from rnngen.report.baseline import linear_model

    limit = arguments.time_limit
    if limit is not None and model.training is not None:
        limit = min(limit - model.training.seconds, max(reserve, _LINEAR_LEFTOVER_SECONDS))
        if limit <= 0:
            warn("There is no linear model to compare with: the time limit is used up.")
            return None
    try:
        return linear_model(model, training, limit, arguments.threads)
    except rnngen.Error as error:
        warn(f"There is no linear model to compare with: {error}")
        return None
