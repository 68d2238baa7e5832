"""List the built-in specs, each with its sizes and their defaults."""

import argparse

from rnngen import spec as specs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "`rnngen show NAME` prints one, to copy and edit."


def run(arguments: argparse.Namespace) -> int:
    names = specs.builtin_names()
    width = max(map(len, names)) + 2
    for name in names:
        spec = specs.load(name)
        print(name.ljust(width) + spec.description)
        print(" " * width + " ".join(f"{size}={value}" for size, value in spec.sizes.items()))
    return 0
