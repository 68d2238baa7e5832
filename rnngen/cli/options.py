"""Arguments that several commands share."""

from __future__ import annotations

import argparse

from rnngen import spec as specs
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


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), int(value)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a name and a whole number, such as nh=20"
        ) from None
