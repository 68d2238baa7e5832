"""Arguments that several commands share."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from rnngen import spec as specs
from rnngen.errors import FileError, OptionError
from rnngen.spec.model import Spec

MODELS = (".rnn",)
TABLES = (".csv", ".tsv", ".txt", ".dat", ".npy", ".wav")
_KINDS = {*MODELS, *TABLES, ".xlsx", ".xls", ".ods", ".mat", ".npz", ".toml", ".html"}


def add_spec(parser: argparse.ArgumentParser, others: str = "") -> None:
    """SPEC, `sizes` as (name, value) pairs, and `sample_time`."""
    parser.add_argument(
        "spec", metavar="SPEC", help=f"a built-in's name (see `rnngen list`) or a .toml file{others}"
    )
    parser.add_argument(
        "-D",
        dest="sizes",
        metavar="NAME=N",
        type=_size,
        action="append",
        default=[],
        help="set a size: -D nh=20",
    )
    parser.add_argument(
        "--sample-time", metavar="DT", type=float, help="time between samples, for der(x) equations"
    )


def add_dtype(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dtype", choices=("float64", "float32"), default="float64", help="default: float64")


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
        try:
            if Path(name).is_char_device() or Path(name).is_fifo():
                continue
            for other, role in taken:
                if path == other or (path.exists() and other.exists() and path.samefile(other)):
                    raise OptionError(f"{flag} would overwrite {name}, {role}. Choose another name.")
            # Missing folders are made on writing, so the nearest one that exists decides.
            tempfile.TemporaryFile(dir=next(folder for folder in path.parents if folder.exists())).close()
        except OSError as error:
            raise FileError(f"cannot write {name}: {error.strerror or error}") from error
        taken.append((path, f"the file for {flag}"))


def spare_other_kinds(flag: str, name: str | None, written: Collection[str]) -> None:
    """An existing file of a kind that `flag` does not write was surely meant as something to read."""
    if name and Path(name).suffix.lower() in _KINDS - {*written} and os.path.isfile(os.path.expanduser(name)):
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
