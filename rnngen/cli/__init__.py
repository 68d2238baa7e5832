"""The `rnngen` command, which runs a subcommand and turns its errors into messages and exit statuses.

Each command is a module with `add_arguments`, `run`, and a docstring that is its help. Only the command that
is asked for is imported.
"""

import argparse
import difflib
import importlib
import io
import os
import re
import sys
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from rnngen.errors import Error, Warning, printable

COMMANDS = ("list", "show", "check", "derive", "compile", "fit", "predict", "export", "adapt", "demo")
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # what a shell reports for SIGINT and SIGPIPE
_EXAMPLES = """
From measurements to C:

  rnngen fit statespace train.csv --inputs u --outputs y -o plant.rnn
  rnngen predict plant.rnn new.csv -o predicted.csv
  rnngen export plant.rnn -o out

A cell of your own, which is a TOML file of equations, called a spec:

  rnngen show gru > cell.toml
  rnngen check cell.toml

`rnngen COMMAND --help` gives a command's options. The exit status is 1 after an error, and 2 if the command
line is wrong. Kernels are built with $CC, or else cc, and kept in $RNNGEN_CACHE, or else your cache folder.
"""


class _Formatter(argparse.HelpFormatter):
    def _fill_text(self, text: str, width: int, indent: str) -> str:
        """Prose is fitted to the terminal. Examples keep their lines, so that they can be copied."""
        return "\n\n".join(
            part if re.search(r"^( |example|rnngen )", part, re.M) else textwrap.fill(part, width)
            for part in text.strip("\n").split("\n\n")
        )


def main(argv: Sequence[str] | None = None) -> int:
    if sys.stdout is None:  # it was closed
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names and paths may have letters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            with _warnings_as_lines():
                return _run(sys.argv[1:] if argv is None else argv)
        finally:
            _flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _PIPE_CLOSED
    except (Error, OSError, MemoryError) as error:
        with suppress(OSError):
            print(f"rnngen: {_cause(error)}", file=sys.stderr)
        return 1


@contextmanager
def _warnings_as_lines() -> Iterator[None]:
    """Each of rnngen's warnings is printed once, with no file and line of Python."""
    shown: set[str] = set()
    usual = warnings.showwarning

    def show(message: Any, category: Any, *place: Any, **details: Any) -> None:
        if not issubclass(category, Warning):
            usual(message, category, *place, **details)
        elif (text := str(message)) not in shown:
            shown.add(text)
            print("Warning:", printable(text), file=sys.stderr)

    with warnings.catch_warnings(action="always", category=Warning):
        warnings.showwarning = show
        yield


def _run(words: Sequence[str]) -> int:
    if words and words[0] == "help":
        words = [*words[1:2], "--help"]
    if words and words[0] == "--version":
        from importlib.metadata import version

        print(f"rnngen {version('rnngen')}")
        return 0
    if not words or words[0] not in COMMANDS:
        parser = _overview()
        if words and not words[0].startswith("-"):
            parser.error(f"no command {words[0]!r}.{_nearest(words[0], COMMANDS)} See `rnngen --help`.")
        parser.parse_args(words)
        parser.print_help(sys.stderr)
        return 2

    command = _module(words[0])
    parser = argparse.ArgumentParser(
        f"rnngen {words[0]}", description=command.__doc__, formatter_class=_Formatter
    )
    command.add_arguments(parser)
    # Files may stand before, between and after the options.
    arguments, unknown = parser.parse_known_intermixed_args(words[1:])
    if unknown:
        flags = re.findall(r"--[\w-]+", parser.format_help())
        hint = _nearest(unknown[0].partition("=")[0], flags) if unknown[0].startswith("-") else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}.{hint}")
    status: int = command.run(arguments)
    return status


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "rnngen",
        description="A compiler for recurrent models: equations in, trained models and C out.",
        epilog=_EXAMPLES,
        formatter_class=_Formatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMANDS:
        commands.add_parser(name, help=(_module(name).__doc__ or "").partition("\n")[0])
    return parser


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"rnngen.cli.{name}")


def _nearest(word: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(word, set(known), 1))


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    return re.sub(r"^\[Errno \d+\] ", "", str(error))


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python would try again on its way out, and print the failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
