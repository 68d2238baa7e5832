"""Takes derived recursions; gives the names and comments that their nodes get in C."""

from __future__ import annotations

import textwrap
from dataclasses import replace

from rnngen.codegen.regions import Caption
from rnngen.derive.listing import list_equations
from rnngen.derive.recursions import Recursions
from rnngen.ir.node import Node, Op
from rnngen.ir.printer_notation import TEXT

_LONGEST_EQUATION = 200


def captions_of(recursions: Recursions) -> dict[Node, Caption]:
    """The equations of `rnngen derive`, whose legend explains them. A node's first name is its own."""
    captions: dict[Node, Caption] = {}
    for statements in list_equations(recursions).values():
        for statement in statements:
            if statement.node not in captions and statement.node.op is not Op.CONSTANT:
                equation = f"{TEXT.write(statement.symbol)} = {TEXT.write(statement.value)}"
                short = textwrap.shorten(equation, _LONGEST_EQUATION, placeholder=" ...")
                name = TEXT.write(replace(statement.symbol, step=None))
                captions[statement.node] = Caption(name, comment(short))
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
