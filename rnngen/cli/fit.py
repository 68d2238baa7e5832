"""Train a model on measured inputs and outputs, and score it beside a linear one.

  rnngen fit statespace train.csv --inputs u --outputs y --test test.csv -o plant.rnn --report plant.html

Each file is one record: text, a spreadsheet, .mat, .npy or .npz. WAV files go in pairs, input then target.
With no other option, fit chooses the method, the regularisation and when to stop from the training data.
Test records are only scored. Ctrl-C keeps the best model so far.
"""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import rnngen
from rnngen.cli import options
from rnngen.optim.driver import METHODS
from rnngen.optim.options import count
from rnngen.spec import builtin_names

if TYPE_CHECKING:
    from rnngen.data import Record

_PASSED_ON = (
    "method", "seed", "time_limit", "sample_time", "dtype", "l2", "l1", "starts", "validation", "max_iter",
    "threads",
)  # fmt: skip
# The linear model gets a little of what the time limit has left, and at least a share of the limit or a
# moment: a starved one would flatter the model.
_LINEAR_MOST_SECONDS, _LINEAR_SHARE, _LINEAR_LEAST_SECONDS = 3.0, 0.05, 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SPEC DATA... [options]"
    add = parser.add_argument
    add("spec", metavar="SPEC", help="a built-in (see `rnngen list`), a .toml file, or a model to train on")
    add("data", metavar="DATA", nargs="+", help="the training records")

    add = parser.add_argument_group("data").add_argument
    add(
        "--inputs",
        metavar="COLUMNS",
        help="names, or numbers from 1: flow,valve (default: u...); '' for none",
    )
    add("--outputs", metavar="COLUMNS", help="the columns to predict (default: y...)")
    add("--weight", metavar="COLUMN", help="the training samples' weights")
    add("--sample-time", metavar="DT", type=float, help="time between samples, for der(x) equations")
    add("--test", metavar="FILE", nargs="+", action="extend", default=[], help="records to score")
    add("--test-inputs", metavar="COLUMNS", help="if the test records' columns have other names")
    add("--test-outputs", metavar="COLUMNS", help="likewise")
    add(
        "--init",
        metavar="N",
        type=int,
        help="when scoring, the first N outputs set the state (default: 50, or a tenth of a short record)",
    )

    add = parser.add_argument_group("training").add_argument
    add(
        "-D",
        dest="sizes",
        metavar="NAME=N",
        type=options.size_choices,
        action="append",
        default=[],
        help="set a size, -D nh=20, or search among several, -D nh=4,8,16",
    )
    add("--method", metavar="M", choices=METHODS, help=f"{', '.join(METHODS)} (default: by the size)")
    add("--seed", metavar="N", type=int, help="default: 0; with no time limit, it gives the same model again")
    add("--time-limit", metavar="S", type=float, help="seconds of training, not counting compilation")
    add("--max-iter", metavar="N", type=int, help="most iterations")
    add("--starts", metavar="N", type=int, help="how many random starts (default: by their cost)")
    add("--validation", metavar="SHARE", type=float, help="of the training data to hold out; 0 for none")
    add("--l2", metavar="X", type=float, help="the L2 penalty's weight (default: chosen by validation)")
    add("--l1", metavar="X", type=float, help="the L1 penalty's weight (default: 0)")
    add("--dtype", choices=("float64", "float32"), help="default: float64")
    add("--threads", metavar="N", type=int, help="default: all cores")
    add("--scheduler", metavar="ADDRESS", help="run the starts on a Dask cluster: tcp://HOST:8786")

    add = parser.add_argument_group("results").add_argument
    add("-o", "--output", metavar="FILE", help="save the model, as in -o plant.rnn")
    add("--report", metavar="FILE", help="write an HTML page with plots of the fit and its residuals")
    add("--no-linear", action="store_true", help="skip the linear model")
    add("-q", "--quiet", action="store_true", help="show no progress")


def run(arguments: argparse.Namespace) -> int:
    from rnngen.cli.cluster import dask_executor
    from rnngen.report import assess

    sources = [arguments.spec, *arguments.data, *arguments.test]
    options.check_destinations({"-o": arguments.output, "--report": arguments.report}, sources)
    earlier = rnngen.load(arguments.spec) if _is_model(arguments.spec) else None
    training, tests = _records(arguments, earlier)
    given: dict[str, Any] = {
        n: getattr(arguments, n) for n in _PASSED_ON if getattr(arguments, n) is not None
    }
    with dask_executor(arguments.scheduler) if arguments.scheduler is not None else nullcontext() as executor:
        model = rnngen.fit(
            earlier or arguments.spec,
            data=training,
            sizes=dict(arguments.sizes) or None,
            executor=executor,
            progress=not arguments.quiet,
            **given,
        )
        # Saved at once: nothing that follows, nor a second Ctrl-C, can lose it.
        if arguments.output:
            model.save(arguments.output)
            print(f"The model is in {arguments.output}", file=sys.stderr)

    interrupted = model.training is not None and model.training.reason == "interrupted"
    linear = None if interrupted or arguments.no_linear else _linear(model, training, arguments)
    assessment = assess(model, training, tests, init=arguments.init, linear=linear or False)
    if arguments.report:
        assessment.save(arguments.report)
        print(f"The report is in {arguments.report}", file=sys.stderr)
    if not arguments.output:
        print("The model is not saved: -o plant.rnn keeps it.", file=sys.stderr)
    print(assessment)
    return 130 if interrupted else 0


def _is_model(name: str) -> bool:
    """A model file starts with a brace, which no TOML does."""
    if name in builtin_names() or not (os.path.isfile(name) and os.access(name, os.R_OK)):
        return name.lower().endswith(".rnn")
    with open(name, "rb") as stream:
        return stream.read(1) == b"{" or name.lower().endswith(".rnn")


def _records(
    arguments: argparse.Namespace, earlier: rnngen.Model | None
) -> tuple[list[Record], list[Record]]:
    from rnngen.data import read_records
    from rnngen.report.scores import require_like, require_samples_after

    def first_given(*choices: Any) -> Any:
        return next((choice for choice in choices if choice is not None), None)

    init = count("--init", arguments.init or 0, least=0)
    inputs = first_given(arguments.inputs, earlier and earlier.input_names)
    outputs = first_given(arguments.outputs, earlier and earlier.output_names)
    training = read_records(arguments.data, inputs, outputs, arguments.weight)
    first, tests = training[0], []
    if arguments.test:
        tests = read_records(
            arguments.test,
            first_given(arguments.test_inputs, inputs, first.input_names),
            first_given(arguments.test_outputs, outputs, first.output_names),
        )
    sample_time = first_given(arguments.sample_time, earlier and earlier.sample_time, first.sample_time)
    for record in training + tests:
        require_like(record, len(first.input_names), len(first.output_names), sample_time)
    for record in tests:
        require_samples_after(init, record)
    return training, tests


def _linear(
    model: rnngen.Model, training: list[Record], arguments: argparse.Namespace
) -> rnngen.Model | None:
    from rnngen.report.baseline import linear_model

    limit = arguments.time_limit
    if limit is not None and model.training is not None:
        left = min(limit - model.training.seconds, _LINEAR_MOST_SECONDS)
        limit = max(left, _LINEAR_SHARE * limit, _LINEAR_LEAST_SECONDS)
    try:
        return linear_model(model, training, limit, arguments.threads)
    except rnngen.Error as error:
        print(f"There is no linear model to compare with: {error}", file=sys.stderr)
        return None
