"""Takes templates, their context and the name for files and symbols; gives the files' texts."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable, Mapping
from functools import cache

import jinja2

from rnngen.codegen.captions import comment
from rnngen.codegen.variant import TEMPLATES


def render_named(templates: Iterable[str], name: str, context: Mapping[str, object]) -> list[str]:
    """Templates find `name` as `prefix` and `PREFIX`. A private identifier that a symbol equals makes way."""
    # With a stand-in that no other text can hold, a clash with the real name shows.
    stand_in = f"name{secrets.token_hex(8)}"
    context = {**context, "prefix": stand_in, "PREFIX": stand_in.upper()}
    text = "\0".join(_environment().get_template(template).render(context) for template in templates)

    def renamed(text: str) -> str:
        return text.replace(stand_in, name).replace(stand_in.upper(), name.upper())

    words = set(re.findall(r"\w+", text))
    symbols = {renamed(word) for word in words if word.lower().startswith(f"{stand_in}_")}
    for clash in symbols & words:
        text = re.sub(rf"\b{clash}\b", f"{clash}_private", text)
    return renamed(text).split("\0")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["comment"] = comment
    return environment
