"""Run a saved model on new data, and score it if the data has measured outputs.

  rnngen predict plant.rnn test.csv -o out.csv              run freely from the inputs
  rnngen predict amp.rnn dry.wav -o wet.wav                 audio; add the target's WAV file to score it
  rnngen predict series.rnn past.csv                        no input: each sample from the ones before it
  rnngen predict series.rnn past.csv --forecast 20          the 20 samples after the last

Columns are found by the names that the model was trained on, in any order. Predictions go to standard
output as CSV, a row for each row of DATA, and scores to standard error.
"""

from __future__ import annotations

import argparse
import io
import sys
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

import rnngen
from rnngen.cli import options
from rnngen.errors import DataError, OptionError
from rnngen.optim.options import count
from rnngen.sampling.record import by_source, joined

if TYPE_CHECKING:
    from rnngen.data import Record
    from rnngen.report.scores import Comparison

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
        help="the first N measured outputs set the state, and are not scored; 0 for the saved state "
        "(default: 50 or 0, whichever fits better)",
    )
    mode("--one-step", action="store_true", help="feed in each measured output, if the spec reads targets")
    mode("--forecast", metavar="N", type=int, help="for a series with no input: the N samples after DATA")
    add("-o", "--output", metavar="FILE", help=".csv, .tsv, .npy or .wav (default: standard output)")
    options.add_reading(parser)


def run(arguments: argparse.Namespace) -> int:
    from rnngen.data import write_table
    from rnngen.model.input_range import warn_if_outside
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
    records = _records(model, arguments)
    record = joined(records)
    if model.input_range is not None:
        # Once for the whole record, and not again for each of its pieces.
        warn_if_outside(record.u, model.input_range, model.input_names)
        model.input_range = None
    series = not model.input_names and model.reads_targets
    one_step = arguments.one_step or (series and arguments.init is None)
    if (init or one_step) and (record.y is None or np.isnan(record.y[: init or None]).all()):
        raise DataError(
            f"{'--init' if init else '--one-step'} needs the measured {', '.join(model.output_names)}, which "
            f"{record.origin} lacks{f' in its first {init} samples' * bool(init)}. "
            "Name the columns with --outputs, or leave the option out."
        )
    scores.require_samples_after(init, records)

    comparison = None
    if arguments.forecast is not None:
        outputs = model.forecast(record.y, arguments.forecast)
    elif record.y is None:
        outputs = scores.outputs_for(model, record, 0, False)
    else:
        comparison, record = _compared(model, records, arguments.init, one_step)
        outputs = comparison.predicted
    if not (finite := np.isfinite(outputs).all(axis=1)).all():
        raise DataError(
            f"the model diverges on {record.origin}: prediction {finite.argmin() + 1} is not finite. "
            "Check that the data has the units and the range of the training data."
        )
    if comparison is not None and comparison.scored.any():
        print(text.scores(model, [comparison]), file=sys.stderr)
    sample_time = record.sample_time or model.sample_time
    if arguments.forecast is None and not (destination or "").lower().endswith(".wav"):
        outputs = record.to_rows(outputs)
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # `> out.csv` gives what -o would
    write_table(destination or sys.stdout, model.output_names, outputs, sample_time=sample_time)
    return 0


def _records(model: rnngen.Model, arguments: argparse.Namespace) -> list[Record]:
    """Reads DATA, which must be one source, though pauses may split it."""
    from rnngen.data import read_records
    from rnngen.report.scores import conformed

    records = read_records(
        arguments.data,
        model.input_names if arguments.inputs is None else arguments.inputs,
        model.output_names if arguments.outputs is None else arguments.outputs,
        outputs_optional=bool(model.input_names) and arguments.outputs in (None, [""]),
        **options.reading(arguments, model.time_step),
    )
    if (sources := len(by_source(records))) > 1:
        raise OptionError(f"predict takes one record at a time, but DATA holds {sources}")
    options.describe(records)
    return [conformed(record, model.input_names, model.output_names, model.time_step) for record in records]


def _compared(
    model: rnngen.Model, records: list[Record], init: int | None, one_step: bool
) -> tuple[Comparison, Record]:
    """The run beside the measured outputs, and the record that links its samples to the file's rows."""
    from rnngen.report.scores import compare, inits_for, short_name

    name, whole, inits = short_name(records[0]), joined(records), inits_for(records, init)
    if not (one_step or any(inits)):
        return compare(name, model, [whole], [0]), whole
    pieces = joined([replace(record, pause=0) for record in records])
    estimated = compare(name, model, records, inits, one_step)
    if init is not None or one_step:
        return estimated, pieces
    # A record that starts as training did, or whose first outputs mislead, is better off in the saved state.
    saved = compare(name, model, [whole], [0])
    rival = replace(estimated, predicted=pieces.from_rows(whole.to_rows(saved.predicted), 0.0))
    better = np.nansum(estimated.scores.nrmse) < np.nansum(rival.scores.nrmse)
    return (estimated, pieces) if better else (saved, whole)
