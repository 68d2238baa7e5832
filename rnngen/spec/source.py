"""Finds and decodes the text of a built-in or a spec file."""

import os
from pathlib import Path

from rnngen.encoding import encoding_of
from rnngen.errors import SpecError
from rnngen.spec import limits
from rnngen.spec.mistakes import brief, suggestion

_BUILTIN = Path(__file__).parent / "builtin"


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _BUILTIN.glob("*.toml"))


def source_of(name_or_path: str | os.PathLike[str]) -> tuple[str, str]:
    """The text, and what messages call it. A string that names a built-in is that built-in."""
    if not isinstance(name_or_path, str | os.PathLike):
        raise SpecError(f"a spec is a built-in's name or a path, not {type(name_or_path).__name__}")
    origin = os.fsdecode(name_or_path)
    if isinstance(name_or_path, str) and origin in builtin_names():
        return (_BUILTIN / f"{origin}.toml").read_text("utf-8"), f"{origin}.toml"
    try:
        with open(os.path.expanduser(origin), "rb") as stream:
            content = stream.read(limits.FILE_BYTES + 1)
    except FileNotFoundError:
        raise SpecError(_not_found(origin)) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise SpecError(f"cannot read the spec {brief(origin)}: {reason}") from None
    check_length(len(content), origin)
    if not (encoding := encoding_of(content)):
        raise SpecError(f"{brief(origin)} is not text. A spec is a TOML file.")
    return plain(content.decode(encoding, errors="replace")), origin


def check_length(length: int, origin: str) -> None:
    if length > limits.FILE_BYTES:
        raise SpecError(f"{brief(origin)}: the spec is over the limit of {limits.FILE_BYTES:,} bytes.")


def plain(text: str) -> str:
    """The same text on whichever system it was saved."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _not_found(origin: str) -> str:
    names = builtin_names()
    # Windows hides the extension that Notepad adds.
    files = [origin + ending for ending in (".toml", ".txt", ".toml.txt") if os.path.isfile(origin + ending)]
    sentences = (
        f"'{brief(origin)}' is neither a built-in spec nor a file.",
        f"Did you mean '{brief(files[0])}'?" if files else suggestion(origin, names),
        f"The built-ins are: {', '.join(names)}.",
    )
    return " ".join(filter(None, sentences))
