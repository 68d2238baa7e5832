"""Takes derived recursions; gives the names and comments that their nodes get in C."""

from __future__ import annotations

from rnngen.codegen.lower import Caption
from rnngen.derive.recursions import Recursions
from rnngen.ir.node import Node


def captions_of(recursions: Recursions) -> dict[Node, Caption]:
    captions: dict[Node, Caption] = {}
    for sweep, signals in recursions.signals.items():
        for name, node in signals.items():
            captions.setdefault(node, Caption(name, comment(f"{sweep} {name}")))
    return captions


def comment(text: object) -> str:
    """`text` as one line of ASCII that cannot end a C comment, nest one, or form a trigraph."""
    plain = " ".join(str(text).split()).encode("ascii", "backslashreplace").decode()
    printable = "".join(character if character.isprintable() else " " for character in plain)
    return (
        printable.replace("*/", "* /")
        .replace("/*", "/ *")
        .replace("??", "? ?")
        .replace("??", "? ?")
        .rstrip("\\")
    )
