"""Saves a figure in the format that its file's name ends with."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from rnngen.errors import OptionError
from rnngen.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf")


def picture_format(path: Path) -> str:
    kind = path.suffix[1:].lower() or "png"
    if kind not in _FORMATS:
        raise OptionError(f"cannot draw {path}: end its name with one of .{', .'.join(_FORMATS)}")
    return kind


def save_picture(figure: Figure, path: Path) -> None:
    with replacing(path) as stream:
        figure.savefig(stream, format=picture_format(path))
