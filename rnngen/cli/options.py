"""Arguments that several commands share."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rnngen import spec as specs
from rnngen.errors import OptionError, printable
from rnngen.files import attempt_to
from rnngen.spec.model import Spec

if TYPE_CHECKING:
    from rnngen.data import Record

MODELS = (".rnn",)
TABLES = (".csv", ".tsv", ".txt", ".dat", ".npy", ".wav")
SIZES: dict[str, Any] = {"dest": "sizes", "metavar": "NAME=N", "action": "append", "default": []}


def add_spec(parser: argparse.ArgumentParser, others: str = "") -> None:
    """Adds SPEC, `sizes` as (name, value) pairs, and `sample_time`."""
    add = parser.add_argument
    add("spec", metavar="SPEC", help=f"a built-in's name (see `rnngen list`) or a .toml file{others}")
    add("-D", type=_size, help="set a size: -D nh=20", **SIZES)
    add("--sample-time", metavar="DT", type=float, help="time between samples, for der(x) equations")


def add_dtype(parser: argparse.ArgumentParser, default: str | None = "float64") -> None:
    parser.add_argument("--dtype", choices=("float64", "float32"), default=default, help="default: float64")


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Adds the options that `reading` collects."""
    group = parser.add_argument_group("how to read DATA, where the line that it prints is not what you meant")
    add, time = group.add_argument, group.add_mutually_exclusive_group().add_argument
    time(
        "--time", metavar="COLUMN", help="the time stamps, which set the order, the sample time and the gaps"
    )
    time("--no-time", dest="time", action="store_const", const=False, help="take the rows as they stand")
    add("--sep", metavar="CHARACTER", help="what stands between cells; also tab or space")
    add("--decimal", metavar="MARK", choices=(".", ","), help="the decimal mark: . or ,")
    add("--skip", metavar="N", type=int, help="no sample is on the first N lines, though the header may be")
    add("--sheet", metavar="NAME", help="a workbook's sheet, by name or by number from 1")


def reading(arguments: argparse.Namespace, time_step: float | None = None) -> dict[str, Any]:
    """The options for `read_records`. A model's `time_step` of 0 stands for --no-time."""
    from rnngen.sampling.rates import time_option

    chosen = {name: getattr(arguments, name) for name in ("time", "sep", "decimal", "skip", "sheet")}
    return chosen | {"time": time_option(arguments.time, time_step)}


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of these options that the user set, so that the others keep Python's defaults."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def describe(records: Sequence[Record]) -> None:
    """Prints a line for each source, to say how it was understood."""
    import numpy as np

    from rnngen.sampling.record import by_source

    for source in by_source(records):
        first, count = source[0], sum(len(record.u) for record in source)
        step = f", {first.sample_time:g}{' s' * bool(first.time_unit)} apart" if first.sample_time else ""
        rows = np.concatenate([[] if r.rows is None else r.rows[r.rows >= 0] for r in source])
        step += ", sorted by time" * bool((np.diff(rows) < 0).any())
        print(printable(f"{first.origin}: {first.description}; {count} samples{step}"), file=sys.stderr)


def load_spec(arguments: argparse.Namespace) -> Spec:
    return specs.load(arguments.spec, dict(arguments.sizes), arguments.sample_time)


def is_model(name: str) -> bool:
    """A model file starts with a brace, which no TOML does."""
    if name in specs.builtin_names() or not (os.path.isfile(name) and os.access(name, os.R_OK)):
        return name.lower().endswith(".rnn")
    with open(name, "rb") as stream:
        return stream.read(1) == b"{" or name.lower().endswith(".rnn")


def check_destinations(destinations: Mapping[str, str | None], sources: Iterable[str]) -> None:
    """Refuses, before any work, a path under an option's flag that cannot or must not be written."""
    read = filter(os.path.isfile, map(os.path.expanduser, sources))
    taken = [(Path(source), "one of the files to read") for source in read]
    for flag, given in destinations.items():
        if given is None:
            continue
        name = os.path.expanduser(given)
        if os.path.basename(name) in ("", "-") or os.path.isdir(name):
            raise OptionError(f"{flag} needs the name of a file, not {name!r}")
        path = Path(os.path.realpath(name))
        with attempt_to("write", name):
            if Path(name).is_char_device() or Path(name).is_fifo():
                continue
            for other, role in taken:
                if path == other or (path.exists() and other.exists() and path.samefile(other)):
                    raise OptionError(f"{flag} would overwrite {name}, {role}. Choose another name.")
            # Missing folders are made on writing, so the nearest one that exists decides.
            tempfile.TemporaryFile(dir=next(folder for folder in path.parents if folder.exists())).close()
        taken.append((path, f"the file for {flag}"))


def spare_other_kinds(flag: str, name: str | None, written: Collection[str]) -> None:
    """An existing file of a kind that `flag` does not write was surely meant as something to read."""
    from rnngen.data.formats import READERS

    others = {*MODELS, *TABLES, *READERS, ".toml", ".html"} - {*written}
    if name and Path(name).suffix.lower() in others and os.path.isfile(os.path.expanduser(name)):
        raise OptionError(f"{flag} would overwrite {name} with another kind of file. Choose another name.")


def size_choices(text: str) -> tuple[str, int | list[int]]:
    """NAME=N, or NAME=N,N,... for a search."""
    name, _, values = text.partition("=")
    choices = [_size(f"{name}={value}" if values else text)[1] for value in values.split(",")]
    return name.strip(), choices if len(choices) > 1 else choices[0]


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), int(value)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a name and a whole number, such as nh=20"
        ) from None
