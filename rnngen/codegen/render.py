"""Fills templates, and leaves out of the C every helper that it does not use."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable, Mapping
from functools import cache

import jinja2

from rnngen.codegen.printer import c_text, comment
from rnngen.codegen.prune import pruned
from rnngen.codegen.variant import TEMPLATES


def render_named(templates: Iterable[str], name: str, context: Mapping[str, object]) -> list[str]:
    """Templates find `name` as `prefix` and `PREFIX`. A private identifier that a symbol equals makes way."""
    # With a stand-in that no other text can hold, a clash with the real name shows.
    stand_in = f"name{secrets.token_hex(8)}"
    context = {**context, "prefix": stand_in, "PREFIX": stand_in.upper()}
    text = "\0".join(_rendered(template, context) for template in templates)

    def renamed(text: str) -> str:
        return text.replace(stand_in, name).replace(stand_in.upper(), name.upper())

    words = set(re.findall(r"\w+", text))
    symbols = {renamed(word) for word in words if word.lower().startswith(f"{stand_in}_")}
    for clash in symbols & words:
        text = re.sub(rf"\b{clash}\b", f"{clash}_private", text)
    return renamed(text).split("\0")


def _rendered(template: str, context: Mapping[str, object]) -> str:
    text = environment().get_template(template).render(context)
    return _with_line_numbers(pruned(text)) if template.endswith(".c.j2") else text


def _with_line_numbers(text: str) -> str:
    """A template writes `@LINE f@` for the line of the comment above the function f."""

    # User text stands only in comments, and so never at the start of a line.
    heads = {head[1]: head.start() for head in re.finditer(r"^\w*INLINE void (\w+)\(", text, re.MULTILINE)}

    def numbered(mark: re.Match[str]) -> str:
        above = text.count("\n", 0, text.rindex("\n\n", 0, heads[mark[1]]))
        return f" *     line {above + 3:>4}"

    return re.sub(r"^ \*     line @LINE (\w+)@", numbered, text, flags=re.MULTILINE)


@cache
def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"comment": comment, "c": c_text}
    return templates
