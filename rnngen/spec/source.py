"""Takes a built-in's name or a path, and gives the spec's text."""

import codecs
import os
from pathlib import Path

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
    path = origin = os.fsdecode(name_or_path)
    if isinstance(name_or_path, str) and origin in builtin_names():
        origin += ".toml"
        path = str(_BUILTIN / origin)
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            content = stream.read(limits.FILE_BYTES + 1)
    except FileNotFoundError:
        raise SpecError(_not_found(origin)) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise SpecError(f"cannot read the spec {brief(origin)}: {reason}") from None
    check_length(len(content), origin)
    # Windows PowerShell's `>` writes UTF-16.
    encoding = "utf-16" if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8"
    try:
        return plain(content.decode(encoding)), origin
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SpecError(f"{origin}:{line}: this is not UTF-8 text. Save the spec as UTF-8.") from None


def check_length(length: int, origin: str) -> None:
    if length > limits.FILE_BYTES:
        raise SpecError(f"{origin}: the spec is over the limit of {limits.FILE_BYTES:,} bytes.")


def plain(text: str) -> str:
    """The same text on whichever system it was saved."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _not_found(origin: str) -> str:
    names = builtin_names()
    nearby = [origin + ".toml"] if os.path.isfile(origin + ".toml") else names
    sentences = (
        f"'{brief(origin)}' is neither a built-in spec nor a file.",
        suggestion(origin, nearby),
        f"The built-ins are: {', '.join(names)}.",
    )
    return " ".join(filter(None, sentences))
