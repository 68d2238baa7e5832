"""Print a built-in's spec, to copy and edit.

example: rnngen show lstm > my_cell.toml
"""

import argparse
import sys

from rnngen import spec as specs
from rnngen.errors import SpecError
from rnngen.spec.mistakes import brief, suggestion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="NAME", help=f"one of {', '.join(specs.builtin_names())}")


def run(arguments: argparse.Namespace) -> int:
    if arguments.spec not in specs.builtin_names():
        fix = suggestion(arguments.spec, specs.builtin_names(), "`rnngen list` names them.")
        raise SpecError(f"there is no built-in '{brief(arguments.spec)}'. {fix}")
    text, _ = specs.source_of(arguments.spec)
    # A spec is UTF-8 whatever the terminal is.
    sys.stdout.buffer.write(text.encode())
    return 0
