"""Arguments that several commands share."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from rnngen import spec as specs
from rnngen.errors import FileError, OptionError
from rnngen.spec.model import Spec


def add_spec(parser: argparse.ArgumentParser) -> None:
    """SPEC, `sizes` as (name, value) pairs, and `sample_time`."""
    parser.add_argument("spec", metavar="SPEC", help="a built-in's name (see `rnngen list`) or a .toml file")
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


def check_destinations(destinations: Mapping[str, str | None], sources: Iterable[str]) -> None:
    """Refuses, before any work, a path under an option's flag that cannot or must not be written."""
    taken = [(Path(source).expanduser(), "one of the files to read") for source in sources]
    taken = [(path, role) for path, role in taken if os.path.isfile(path)]
    for flag, name in destinations.items():
        if name is None:
            continue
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
