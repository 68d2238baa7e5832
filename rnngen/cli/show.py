"""Print a built-in's spec, to copy and edit.

example: rnngen show lstm > my_cell.toml
"""

import argparse
import sys

from rnngen import spec as specs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="NAME", choices=specs.builtin_names(), help="one of: %(choices)s")


def run(arguments: argparse.Namespace) -> int:
    text, _ = specs.source_of(arguments.spec)
    # A spec is UTF-8 whatever the terminal is.
    sys.stdout.buffer.write(text.encode())
    return 0
