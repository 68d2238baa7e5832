"""A spec's TOML tables, with the file and line of each entry for error messages."""

from __future__ import annotations

import re
import tomllib
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rnngen.errors import SpecError
from rnngen.spec.mistakes import Mistake, brief, require_known
from rnngen.spec.source import check_length, plain

FORMAT = 1
_SETTINGS = ("name", "description", "format", "physical", "sample_time", "substeps", "delays")
_TABLES = (
    "sizes",
    "constants",
    "functions",
    "inputs",
    "outputs",
    "states",
    "parameters",
    "equations",
    "loss",
)

# tomllib needs quadratic time and memory for a key of very many dotted parts.
_ENDLESS_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){16}""")


@dataclass(frozen=True)
class Location:
    """An entry of a table, or of the top level if `table` is empty. `with` blames it for mistakes."""

    document: Document
    table: str
    key: str

    def __enter__(self) -> None:
        self.document.reading.append(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.document.reading.pop()
        if isinstance(error, Mistake):
            raise self.error(str(error)) from None
        if isinstance(error, RecursionError):
            raise self.error("this is nested too deeply. Split it into several equations.") from None

    def error(self, message: str) -> SpecError:
        return SpecError(self.located(message))

    def located(self, message: str) -> str:
        """The message between the entry's file and line, and its text."""
        entries = self.document.root.get(self.table, {}) if self.table else self.document.root
        value = entries.get(self.key)
        line = self.line()
        report = f"{self.document.origin}:{line}: {message.strip()}"
        if self.table and self.key in _SETTINGS:
            report += f" If {self.key} is meant as the setting, move it above the first table."
        if self.table and isinstance(value, str):
            report += f'\n  in [{self.table}]: {brief(self.key)} = "{brief(value, 300)}"'
        elif self.table:
            report += f"\n  in [{self.table}]: " + brief(self.document.text.split("\n")[line - 1], 300)
        return report

    def line(self) -> int:
        """tomllib keeps no positions, so look for the key in the text."""
        table, fallback = "", 1
        for number, line in enumerate(self.document.text.split("\n"), 1):
            bare = line.replace('"', "").replace("'", "").strip()
            if header := re.fullmatch(r"\[++([^\]=,]++)\]++\s*+(?:#.*)?", bare):
                table = header[1].strip()
                path = table
            elif "=" in bare:
                path = f"{table}.{bare}" if table else bare
            else:
                continue
            if _starts_with_key(path, f"{self.table}.{self.key}" if self.table else self.key):
                return number
            if fallback == 1 and self.table and _starts_with_key(path, self.table):
                fallback = number
        return fallback


def _starts_with_key(path: str, key: str) -> bool:
    return path.startswith(key) and path[len(key) :].lstrip()[:1] in ("", "=", ".")


class Document:
    def __init__(self, text: str, origin: str) -> None:
        if not isinstance(text, str):
            raise SpecError(f"{origin}: a spec's text is a string, not {type(text).__name__}.")
        check_length(len(text), origin)
        self.text = plain(text)
        self.origin = brief(origin, 4096)
        # The entries that are being read, the innermost last.
        self.reading: list[Location] = []
        self.root = self._read()
        self._check_format()
        for key, value in self.root.items():
            with self.location(key):
                _check_top_level(key, value)

    def location(self, key: str) -> Location:
        return Location(self, "", key)

    def entries(self, table: str) -> Iterator[tuple[Location, Any]]:
        for key, value in self.root.get(table, {}).items():
            yield Location(self, table, key), value

    def _read(self) -> dict[str, Any]:
        if endless := _ENDLESS_KEY.search(self.text):
            line = self.text.count("\n", 0, endless.start()) + 1
            raise SpecError(f"{self.origin}:{line}: a dotted name has too many parts.")
        try:
            self.text.encode()
            return tomllib.loads(self.text)
        except tomllib.TOMLDecodeError as error:
            raise self._syntax_error(str(error)) from None
        except RecursionError:
            raise SpecError(f"{self.origin}: lists or tables are nested too deeply.") from None
        except ValueError as error:
            raise SpecError(f"{self.origin}: not valid TOML: {brief(error)}") from None

    def _syntax_error(self, problem: str) -> SpecError:
        if self.text.lstrip().startswith("{") and '"rnngen-model"' in self.text:
            return SpecError(
                f"{self.origin} is a saved model, not a spec. `rnngen export` writes a model's C."
            )
        lines = self.text.rstrip("\n").split("\n")
        position = re.search(r"at line (\d+), column (\d+)\)$", problem)
        number = min(int(position[1]), len(lines)) if position else len(lines)
        line = lines[number - 1]
        fix = _toml_fix(problem, line, line[int(position[2]) - 1 :][:1] if position else "")
        return SpecError(f"{self.origin}:{number}: not valid TOML: {brief(problem)}. {fix}\n  {brief(line)}")

    def _check_format(self) -> None:
        version = self.root.get("format", FORMAT)
        if type(version) is not int or version < 1:
            raise self.location("format").error(f"format is a whole number. Write format = {FORMAT}.")
        if version > FORMAT:
            raise self.location("format").error(
                f"this spec's format is newer than {FORMAT}, the latest that this rnngen reads. "
                "Upgrade rnngen."
            )


def _toml_fix(problem: str, line: str, character: str) -> str:
    """Advice on a TOML syntax error. `character` is where the reading stopped."""
    key, equals, _ = line.partition("=")
    if problem.startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        return "This name is defined twice: remove or rename one."
    if character in ("“", "”", "„", "‘", "’"):
        return 'Type straight quotes, ", in place of the curly ones.'
    if not character.isascii() and not character.isalnum():
        return f"Retype U+{ord(character):04X} ({unicodedata.name(character, 'unnamed').lower()}) in ASCII."
    if line.lstrip().startswith(("%", "//", ";")) or character in ("%", ";"):
        return "A comment starts with #, and a line needs no semicolon."
    if line.startswith("```"):
        return "Remove the ``` lines around the spec."
    if equals and not re.fullmatch(r"""\s*+(?:[\w.-]++|".*"|'.*')\s*""", key, re.ASCII):
        return f'A key with brackets, commas or non-ASCII letters needs quotes: "{brief(key, 40)}" = ...'
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return "true and false are in lower case."
    if re.search(r"=\s*-?(\.\d|\d++\.(?!\d)|\d++,\d++\s*$)", line):
        return "A number has a digit on each side of its point, as in 0.5 and 1.0."
    if line.count("{") > line.count("}"):
        return "A table in braces stays on one line. For a long one, write a heading such as [parameters]."
    if not equals and not line.lstrip().startswith("["):
        return 'Each entry is `name = value` on one line. An expression of several lines goes in """.'
    return 'Expressions and size names go in straight quotes, as in y = "C @ x" and A = ["nh", "nu"].'


def _check_top_level(key: str, value: object) -> None:
    if key in _TABLES and not isinstance(value, dict):
        raise Mistake(f"'{key}' must be a table: write [{key}], then one `name = value` a line.")
    if key not in _TABLES + _SETTINGS:
        kind, known = ("table", _TABLES) if isinstance(value, dict) else ("key", _SETTINGS)
        require_known([key], known, kind)
