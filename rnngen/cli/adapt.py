"""Predict a signal as it arrives, learning from each sample.

Each prediction comes before its target. Data with no input is a series, predicted from its own past.
A rate, p or q is a number, or NAME=NUMBER for one parameter, and may be repeated.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rnngen import spec as specs
from rnngen.cli import options
from rnngen.errors import DataError, OptionError
from rnngen.spec.model import Spec

if TYPE_CHECKING:
    from rnngen.adaptive.tracker import Tracker
    from rnngen.data import Record

_BY_PARAMETER = {
    "rate": "rtrl: the learning rate (default: 0.1, or 1/sqrt(weights) if that is less)",
    "rho": "rtrl: the rate at which the rates learn",
    "second_order": "rtrl: the rate at which a gain learns through the previous update",
    "p": "ekf: the weights' first variance (default: 10)",
    "q": "ekf: process noise, which keeps the filter tracking (default: 0.001; 0 with physical units)",
}
_OPTIONS = (*_BY_PARAMETER, "adapt", "r")
_MOST_FILTERED_WEIGHTS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_spec(parser)
    parser.add_argument(
        "data", metavar="DATA", nargs="*", help="files, in order of time; or - for standard input"
    )
    parser.add_argument("--inputs", metavar="COLUMNS", help="names or numbers, such as u1,u2; '' for none")
    parser.add_argument("--outputs", metavar="COLUMNS", help="the columns to predict")
    parser.add_argument("--method", choices=("ekf", "rtrl"), help="default: ekf, up to 1000 weights")
    for name, about in _BY_PARAMETER.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", metavar="X", type=_entry, action="append", help=about
        )
    parser.add_argument("--r", metavar="X", type=float, help="ekf: the targets' noise variance (default: 1)")
    parser.add_argument("--adapt", choices=("shared", "each"), help="with --rho: one rate, or one per weight")
    parser.add_argument("--seed", metavar="N", type=int, help="for the first weights (default: 0)")
    options.add_dtype(parser)
    parser.set_defaults(dtype=None)
    parser.add_argument("--no-scale", action="store_true", default=None, help="use the data's own units")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the predictions; - for standard output")
    parser.add_argument("--plot", metavar="PICTURE", type=Path, help="draw the gain: .png, .svg or .pdf")
    parser.add_argument("--save", metavar="FILE", help="save the learner at the end, or on Ctrl-C")
    parser.add_argument("--resume", metavar="FILE", help="go on with a saved learner and its settings")


def run(arguments: argparse.Namespace) -> int:
    from rnngen.adaptive import DivergenceError, saving, session
    from rnngen.adaptive.gain import GainMeter

    _check_destinations(arguments)
    spec = options.load_spec(arguments)
    records = _records(arguments)
    if (first := next(records, None)) is None:
        raise DataError("standard input holds no samples.")
    tracker = _resumed(arguments, spec, first) if arguments.resume else _started(arguments, spec, first)
    names, meter = first.output_names, GainMeter(len(first.output_names))
    with session.writer(arguments.output, names, first.sample_time or arguments.sample_time) as write:
        ending = session.follow(tracker, chain([first], records), meter, write)
        if arguments.save:
            # A learner that has diverged must not replace a good one.
            path = arguments.save + ".diverged" * isinstance(ending, DivergenceError)
            saving.save(tracker.learner, path, tracker.kept)
            print(f"The learner is in {path}", file=sys.stderr)
    print(session.summary(tracker, meter, names), file=sys.stderr if arguments.output == "-" else sys.stdout)
    if arguments.plot and meter.samples:
        from rnngen.adaptive.picture import draw

        draw(meter, names, arguments.plot)
    if ending:
        raise ending
    return 0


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
    }
    options.check_destinations({"--save": arguments.save, **results}, sources)
    # Only the learner may replace the file that it is resumed from.
    options.check_destinations(results, filter(None, [arguments.resume]))


def _records(arguments: argparse.Namespace) -> Iterator[Record]:
    from rnngen.data import read_records, stream_records

    if not arguments.data and sys.stdin.isatty():
        raise OptionError("give a data file, or pipe a table to standard input")
    if arguments.data in ([], ["-"]):
        return stream_records(sys.stdin, arguments.inputs, arguments.outputs)
    return iter(read_records(arguments.data, arguments.inputs, arguments.outputs))


def _started(arguments: argparse.Namespace, spec: Spec, record: Record) -> Tracker:
    import rnngen
    from rnngen.adaptive.settings import DEFAULTS
    from rnngen.adaptive.tracker import Tracker
    from rnngen.codegen.learner.plan import free_count

    nu, ny = len(record.input_names), len(record.output_names)
    widths = {name: size for name, size in (("nu", nu or ny), ("ny", ny)) if name in spec.sizes}
    spec = specs.load(arguments.spec, widths | dict(arguments.sizes), arguments.sample_time)
    series = nu == 0 and spec.n_inputs == ny
    _require_columns(spec, record, series)

    given: dict[str, Any] = {n: getattr(arguments, n) for n in _OPTIONS if getattr(arguments, n) is not None}
    free, scaled = free_count(spec), not (spec.physical or arguments.no_scale)
    implied = [method for method in DEFAULTS if given.keys() & DEFAULTS[method].keys()]
    method = arguments.method or [*implied, "ekf" if free <= _MOST_FILTERED_WEIGHTS else "rtrl"][0]
    chosen: dict[str, Any] = (
        {"p": 10.0, "q": 1e-3 * scaled} if method == "ekf" else {"rate": max(free, 100) ** -0.5}
    )
    for name, value in given.items():
        if name in _BY_PARAMETER:
            value = {"*": chosen.get(name, 0.0)} | dict(value)
        chosen[name] = value["*"] if name in _BY_PARAMETER and len(value) == 1 else value
    net = rnngen.compile(spec, dtype=arguments.dtype or "float64")
    return Tracker.start(rnngen.online(net, net.init(arguments.seed or 0), method, **chosen), series, scaled)


def _resumed(arguments: argparse.Namespace, spec: Spec, record: Record) -> Tracker:
    from rnngen.adaptive.saving import load
    from rnngen.adaptive.tracker import Tracker

    for name in (*_OPTIONS, "method", "seed", "dtype", "no_scale"):
        if getattr(arguments, name) is not None:
            raise OptionError(f"--resume keeps the saved settings: leave out --{name.replace('_', '-')}")
    tracker = Tracker(*load(arguments.resume))
    saved = tracker.learner.net.spec
    resized = any(saved.sizes.get(name) != size for name, size in arguments.sizes)
    if saved.name != spec.name or resized or arguments.sample_time not in (None, saved.sample_time):
        raise OptionError(f"{arguments.resume} holds {tracker.learner.net}, not the network asked for")
    _require_columns(saved, record, "last" in tracker.kept)
    return tracker


def _require_columns(spec: Spec, record: Record, series: bool) -> None:
    found, wanted = (
        (len(record.input_names), len(record.output_names)),
        (0 if series else spec.n_inputs, spec.n_outputs),
    )
    if found != wanted:
        raise DataError(
            f"{spec.name} needs {wanted[0]} input and {wanted[1]} output columns, but {record.origin} gives "
            f"{found[0]} and {found[1]}. Choose them with --inputs and --outputs."
        )
