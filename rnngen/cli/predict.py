"""Run a saved model on new data, and score it if the data has measured outputs.

  rnngen predict plant.rnn test.csv --init 50 -o out.csv    run freely, from the state of the first 50 outputs
  rnngen predict amp.rnn dry.wav -o wet.wav                 audio; add the target's WAV file to score it
  rnngen predict series.rnn past.csv                        no input: each sample from the ones before it
  rnngen predict series.rnn past.csv --forecast 20          the 20 samples after the last

Columns are found by the names that the model was trained on, in any order. Predictions go to standard
output as CSV, a row for each sample, and scores to standard error.
"""

from __future__ import annotations

import argparse
import io
import sys
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

import rnngen
from rnngen.cli import options
from rnngen.errors import DataError, OptionError
from rnngen.optim.options import count

if TYPE_CHECKING:
    from rnngen.data import Record

_MOST_FORECAST = 10**8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file from `rnngen fit -o`")
    add("data", metavar="DATA", nargs="+", help="one record: a file, or a pair of WAV files")
    columns = partial(add, metavar="COLUMNS", action="append")
    columns("--inputs", help="names, or numbers from 1, with commas between, if not the model's own")
    columns("--outputs", help="the measured outputs, likewise; '' to score nothing")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode(
        "--init",
        metavar="N",
        type=int,
        help="the first N measured outputs set the state, and are not scored (default: the saved state)",
    )
    mode("--one-step", action="store_true", help="feed in each measured output, if the spec reads targets")
    mode("--forecast", metavar="N", type=int, help="for a series with no input: the N samples after DATA")
    add("-o", "--output", metavar="FILE", help=".csv, .tsv, .npy or .wav (default: standard output)")


def run(arguments: argparse.Namespace) -> int:
    from rnngen.data import write_table
    from rnngen.report import scores, text

    destination = None if arguments.output == "-" else arguments.output
    options.check_destinations({"-o": destination}, [arguments.model, *arguments.data])
    options.spare_other_kinds("-o", destination, options.TABLES)
    init = count("--init", arguments.init or 0, least=0)
    model = rnngen.load(arguments.model)
    if arguments.forecast is not None:
        if model.input_names:
            raise OptionError(
                "--forecast is for a series with no input. Put this model's future inputs in DATA."
            )
        if count("--forecast", arguments.forecast) > _MOST_FORECAST:
            raise OptionError(f"--forecast takes up to {_MOST_FORECAST:,} samples")
    record = _record(model, arguments)
    series = not model.input_names and model.reads_targets
    one_step = arguments.one_step or (series and arguments.init is None)
    if (init or one_step) and (record.y is None or np.isnan(record.y[: init or None]).all()):
        raise DataError(
            f"{'--init' if init else '--one-step'} needs the measured {', '.join(model.output_names)}, which "
            f"{record.origin} lacks{f' in its first {init} samples' * bool(init)}. "
            "Name the columns with --outputs, or leave the option out."
        )
    scores.require_samples_after(init, record)

    comparison = None
    if arguments.forecast is not None:
        outputs = model.forecast(record.y, arguments.forecast)
    elif record.y is None:
        outputs = scores.outputs_for(model, record, 0, False)
    else:
        unscored = scores.usual_init(len(record.y)) if one_step else init
        comparison = scores.compare(scores.short_name(record), model, [record], [unscored], one_step)
        outputs = comparison.predicted
    if not (finite := np.isfinite(outputs).all(axis=1)).all():
        raise DataError(
            f"the model diverges on {record.origin}: prediction {finite.argmin() + 1} is not finite. "
            "Check that the data has the units and the range of the training data."
        )
    if comparison is not None and comparison.scored.any():
        print(text.scores(model, comparison), file=sys.stderr)
    sample_time = record.sample_time or model.sample_time
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # `> out.csv` gives what -o would
    write_table(destination or sys.stdout, model.output_names, outputs, sample_time=sample_time)
    return 0


def _record(model: rnngen.Model, arguments: argparse.Namespace) -> Record:
    from rnngen.data import read_records
    from rnngen.report.scores import require_like

    record, *others = read_records(
        arguments.data,
        model.input_names if arguments.inputs is None else arguments.inputs,
        model.output_names if arguments.outputs is None else arguments.outputs,
        outputs_optional=bool(model.input_names) and arguments.outputs in (None, [""]),
    )
    if others:
        raise OptionError(f"predict takes one record at a time, but DATA holds {len(others) + 1}")
    require_like(record, len(model.input_names), len(model.output_names), model.sample_time)
    return record
