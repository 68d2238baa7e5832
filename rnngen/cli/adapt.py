"""Predict a signal as it arrives, learning from each sample.

Each prediction comes before its target. Data with no input is a series, predicted from its own past.
It prints the prediction gain, 10 log10(var y / var error), and the RMS error, over all samples.
An outlier that the model cannot explain, and that does not last, is set aside as wild and counted.
SPEC may also be a .rnn file from `rnngen fit`: the model then goes on learning from where it is.
A rate, p or q is a number, or NAME=NUMBER for one parameter, and may be repeated.

examples:
  rnngen adapt narx_teacher plant.csv --inputs u --outputs y -o predicted.csv --model plant.rnn
  sensor | rnngen adapt narx_teacher - -o - --save state.npz
  sensor | rnngen adapt narx_teacher - -o - --save state.npz --resume state.npz
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from rnngen.cli import options
from rnngen.errors import DataError, FileError, OptionError, printable, warn
from rnngen.learning import defaults
from rnngen.sampling.rates import common_rate, require_rate
from rnngen.sampling.record import by_source, joined
from rnngen.spec.model import Spec

if TYPE_CHECKING:
    from rnngen.adaptive.tracker import Tracker
    from rnngen.data import Record
    from rnngen.model import Model

_RTRL, _EKF = defaults.ONLINE["rtrl"], defaults.ONLINE["ekf"]
_BY_PARAMETER = {
    "rate": f"rtrl: the learning rate (default: at most {_RTRL['rate']:g} and 1/sqrt(weights); "
    "less for a model)",
    "rho": f"rtrl: the rate at which the rates learn (default: {_RTRL['rho']:g})",
    "second_order": "rtrl: the rate at which a gain learns through the previous update "
    f"(default: {_RTRL['second_order']:g})",
    "p": f"ekf: the weights' first variance (default: {defaults.UNTRAINED_P:g}; far less for a model)",
    "q": f"ekf: process noise; more tracks faster (default: {defaults.UNTRAINED_Q:g}; less for a model; "
    "0 if unscaled)",
}
_OPTIONS = (*_BY_PARAMETER, "adapt", "r", "method", "seed", "wild")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_spec(parser, "; or a .rnn model")
    add = parser.add_argument
    columns = partial(add, metavar="COLUMNS", action="append")
    add("data", metavar="DATA", nargs="*", help="files, in order of time; or - for standard input")
    columns("--inputs", help="names or numbers, such as u1,u2; '' for none")
    columns("--outputs", help="the columns to predict")
    add(
        "--method",
        choices=("ekf", "rtrl"),
        help=f"default: ekf, up to {defaults.MOST_FILTERED_WEIGHTS} weights",
    )
    for name, about in _BY_PARAMETER.items():
        add(f"--{name.replace('_', '-')}", metavar="X", type=_entry, action="append", help=about)
    add("--r", metavar="X", type=float, help=f"ekf: the targets' noise variance (default: {_EKF['r']:g})")
    add("--adapt", choices=("shared", "each"), help="with --rho: one rate (the default), or one per weight")
    add("--seed", metavar="N", type=int, help="for the first weights (default: 0)")
    options.add_dtype(parser, None)
    add("--no-scale", action="store_true", default=None, help="use the data's own units")
    add(
        "--wild",
        metavar="X",
        type=float,
        help="hold back a value more than X ranges outside its range; inf takes all "
        f"(default: {defaults.WILD:g})",
    )
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="write the predictions: .csv, .tsv, .npy, .wav, or - for standard output",
    )
    add("--plot", metavar="PICTURE", type=Path, help="draw the gain: .png, .svg or .pdf")
    add("--save", metavar="FILE", help="save the learner at the end, or on Ctrl-C")
    add("--model", metavar="FILE", help="save the last weights as a model, for `rnngen export`")
    add("--resume", metavar="FILE", help="go on with a saved learner and its settings")
    options.add_reading(parser)


def run(arguments: argparse.Namespace) -> int:
    from rnngen.adaptive import session
    from rnngen.adaptive.gain import Score
    from rnngen.learning.learner import DivergenceError

    _check_destinations(arguments)
    source = _source(arguments)
    resumed = _resumed(arguments, source) if arguments.resume else None
    _choose_columns(arguments, resumed, source)
    records = _records(arguments, getattr(resumed or source, "time_step", None))
    if (first := next(records, None)) is None:
        raise DataError("standard input holds no samples.")
    sample_time = _sample_time(arguments, resumed, source, first)
    tracker = resumed or _started(arguments, source, first, sample_time)
    tracker.sample_time = sample_time = sample_time or tracker.sample_time
    if tracker.time_step is None:
        tracker.time_step = 0.0 if arguments.time is False else first.sample_time
    _require_columns(tracker.learner.net.spec, first, tracker.series)
    first = _arranged(first, tracker)
    tracker.input_names, tracker.output_names = first.input_names or None, first.output_names
    names, score = first.output_names, Score(len(first.output_names))
    ending: BaseException | None = None
    try:
        with session.writer(arguments.output, names, sample_time) as write:
            rest = (_arranged(record, tracker) for record in records)
            ending = session.follow(tracker, chain([first], rest), score, write)
    except (FileError, OSError) as error:
        # Predictions that cannot be written are no reason to lose the learner too.
        ending = ending if isinstance(ending, DivergenceError) else error
    if not score.all.samples and ending:
        raise ending
    diverged = isinstance(ending, DivergenceError)
    if arguments.save:
        # A learner that has diverged must not replace a good one.
        tracker.save(path := arguments.save + ".diverged" * diverged)
        print(f"The learner is in {path}", file=sys.stderr)
    summary = session.summary(tracker, score, first.input_names, names)
    print(summary, file=sys.stderr if arguments.output == "-" else sys.stdout)
    if arguments.plot:
        from rnngen.adaptive.plot import draw

        draw(score, names, arguments.plot)
    if arguments.model and not diverged:
        tracker.model().save(arguments.model)
        print(f"The model is in {arguments.model}", file=sys.stderr)
    if ending:
        raise ending
    return 0


def _source(arguments: argparse.Namespace) -> Spec | Model:
    suffix = Path(arguments.spec).suffix.lower()
    if suffix in (".csv", ".tsv", ".wav", ".npy"):
        raise OptionError(f"name a network before the data: rnngen adapt narx_teacher {arguments.spec}")
    if suffix == ".npz":
        raise OptionError(f"name the network, and a saved learner as --resume {arguments.spec}")
    if not options.is_model(arguments.spec):
        return options.load_spec(arguments)
    from rnngen.fitting.networks import require_sample_time
    from rnngen.model import load

    if arguments.sizes or arguments.dtype or arguments.no_scale or arguments.seed is not None:
        raise OptionError("a model has its sizes, dtype, weights and scaling: leave out those options")
    model = load(arguments.spec)
    require_sample_time(model, arguments.sample_time)
    return model


def _choose_columns(arguments: argparse.Namespace, resumed: Tracker | None, source: Spec | Model) -> None:
    """Columns that are not chosen go by the names that the saved learner has, or else the model."""
    if resumed and all(map(str.isdecimal, resumed.output_names or ())):
        resumed = None  # Columns that had no labels were named by their numbers.
    if resumed and resumed.series and arguments.inputs is None:
        arguments.inputs = []
    for named in (resumed, None if isinstance(source, Spec) else source):
        if named and arguments.inputs is None and named.input_names is not None:
            arguments.inputs = [*named.input_names]
        if named and arguments.outputs is None and named.output_names is not None:
            arguments.outputs = [*named.output_names]


def _sample_time(
    arguments: argparse.Namespace, resumed: Tracker | None, source: Spec | Model, first: Record
) -> float | None:
    from rnngen.fitting.networks import sample_time_for

    if resumed and resumed.sample_time:
        return resumed.sample_time
    return sample_time_for(
        arguments.spec if isinstance(source, Spec) else source, first, arguments.sample_time
    )


def _arranged(record: Record, tracker: Tracker) -> Record:
    """The record with its columns in the tracker's order. Another rate than the tracker's is refused."""
    from rnngen.adaptive.naming import arranged

    require_rate(record, tracker.expected_step, "the learner")
    if (record.input_names, record.output_names) == (tracker.input_names or (), tracker.output_names):
        return record
    spec = tracker.learner.net.spec
    u = arranged(record.input_names, tracker.input_names, {} if tracker.series else spec.inputs, "u")
    y = arranged(record.output_names, tracker.output_names, spec.outputs, "y")
    return record.with_columns(u, y)


def _entry(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name.strip() or "*", float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or a name and one: gain=0.01") from None


def _check_destinations(arguments: argparse.Namespace) -> None:
    if arguments.plot:
        from rnngen.pictures import picture_format

        picture_format(arguments.plot)
    sources = [arguments.spec, *arguments.data]
    results = {
        "-o": None if arguments.output == "-" else arguments.output,
        "--plot": arguments.plot and str(arguments.plot),
        "--model": arguments.model,
    }
    options.check_destinations({"--save": arguments.save, **results}, sources)
    options.spare_other_kinds("-o", results["-o"], options.TABLES)
    options.spare_other_kinds("--model", arguments.model, options.MODELS)
    options.spare_other_kinds("--save", arguments.save, (".npz",))
    # Only the learner may replace the file that it is resumed from.
    options.check_destinations(results, filter(None, [arguments.resume]))


def _records(arguments: argparse.Namespace, time_step: float | None) -> Iterator[Record]:
    from rnngen.data import read_records, stream_records

    if not arguments.data and sys.stdin.isatty():
        raise OptionError("give a data file, or pipe a table to standard input")
    columns, reading = (arguments.inputs, arguments.outputs), options.reading(arguments, time_step)
    if arguments.data in ([], ["-"]):
        pieces = stream_records(sys.stdin, *columns, input_gaps=True, **reading)
        for first in islice(pieces, 1):
            print(printable(f"{first.origin}: {first.description}"), file=sys.stderr)
            yield first
        yield from pieces
    else:
        records = read_records(arguments.data, *columns, input_gaps=True, **reading)
        options.describe(records)
        common_rate(records)
        yield from map(joined, by_source(records))


def _started(
    arguments: argparse.Namespace, source: Spec | Model, record: Record, sample_time: float | None
) -> Tracker:
    import rnngen

    nu, ny = len(record.input_names), len(record.output_names)
    start: rnngen.Network | Model
    if isinstance(source, Spec):
        widths = {name: size for name, size in (("nu", nu or ny), ("ny", ny)) if name in source.sizes}
        sizes = widths | dict(arguments.sizes)
        start = rnngen.compile(arguments.spec, sizes, arguments.dtype or "float64", sample_time)
    else:
        start = source
    series = nu == 0 and start.spec.n_inputs == ny
    given = options.given(arguments, _OPTIONS)
    for name in given.keys() & _BY_PARAMETER.keys():
        entries = dict(given[name])
        given[name] = entries["*"] if entries.keys() == {"*"} else entries
    return rnngen.adapt(start, series=series, scale=not arguments.no_scale, **given)


def _resumed(arguments: argparse.Namespace, source: Spec | Model) -> Tracker:
    from rnngen.adaptive import Tracker

    for name in options.given(arguments, (*_OPTIONS, "dtype", "no_scale")):
        raise OptionError(f"--resume keeps the saved settings: leave out --{name.replace('_', '-')}")
    tracker = Tracker.load(arguments.resume)
    saved, asked = tracker.learner.net.spec, source if isinstance(source, Spec) else source.spec
    resized = any(saved.sizes.get(name) != size for name, size in arguments.sizes)
    retimed = tracker.sample_time is not None and arguments.sample_time not in (None, tracker.sample_time)
    if saved.name != asked.name or resized or retimed:
        raise OptionError(f"{arguments.resume} holds {tracker.learner.net}, not the network asked for")
    if isinstance(source, Spec) and source.source != saved.source:
        warn(f"{arguments.spec} has changed. The learner keeps its saved spec.")
    return tracker


def _require_columns(spec: Spec, record: Record, series: bool) -> None:
    found = len(record.input_names), len(record.output_names)
    wanted = 0 if series else spec.n_inputs, spec.n_outputs
    if found != wanted:
        raise DataError(
            f"{spec.name} needs {wanted[0]} input and {wanted[1]} output columns, but {record.origin} gives "
            f"{found[0]} and {found[1]}. Choose them with --inputs and --outputs."
        )
