"""Builds the `Spec` from a document's tables, in the order that they depend on one another."""

import re
from collections.abc import Mapping
from numbers import Real
from pathlib import PurePath
from typing import Any

from rnngen.errors import SpecError
from rnngen.spec import limits
from rnngen.spec.declarations import read_functions, read_numbers
from rnngen.spec.document import Document
from rnngen.spec.equations import EquationSystem
from rnngen.spec.expand import Expander
from rnngen.spec.model import NAME_PATTERN, Spec
from rnngen.spec.parameters import read_parameters
from rnngen.spec.scope import Scope


def parse(
    text: str,
    origin: str = "<spec>",
    sizes: Mapping[str, int] | None = None,
    sample_time: float | None = None,
) -> Spec:
    """Check a spec's text. Messages call it `origin`, whose stem is also the default name."""
    document = Document(text, origin)
    name = _name(document)
    description = _setting(document, "description", "", "text in quotes")
    physical = _setting(document, "physical", False, "true or false")
    scope = Scope(_sample_time(document, sample_time))
    expander = Expander(scope, document)
    read_functions(document, scope)
    sizes = read_numbers(document, {} if sizes is None else sizes, expander)
    parameters = read_parameters(document, expander)
    system = EquationSystem(document, expander, _substeps(document, expander))
    return Spec(
        name=name,
        description=description,
        source=document.text,
        sizes=sizes,
        inputs=system.inputs,
        outputs=system.outputs,
        parameters=parameters,
        equations=system.equations,
        memories=system.memories,
        losses=system.losses,
        sample_time=scope.sample_time,
        physical=physical,
        notes=tuple(expander.notes.values()),
        delays=system.delays,
    )


def _setting(document: Document, key: str, default: object, kind: str) -> Any:
    value = document.root.get(key, default)
    if type(value) is not type(default):
        raise document.location(key).error(f"{key} must be {kind}.")
    return value


def _name(document: Document) -> str:
    stem = PurePath(re.sub(r"(?i)(?<=\.toml)\.txt$", "", document.origin)).stem
    name: str = _setting(document, "name", _identifier(stem), "text in quotes")
    if not re.fullmatch(NAME_PATTERN, name):
        raise document.location("name").error(
            "the name becomes a file name and a prefix in C, so it is a letter, then up to 63 letters, "
            f'digits and _. Write name = "{_identifier(name)}".'
        )
    return name


def _identifier(text: str) -> str:
    cleaned = "_".join(re.findall(r"[A-Za-z0-9]+", text))
    return (cleaned if cleaned[:1].isalpha() else f"spec_{cleaned}".rstrip("_"))[:64]


def _sample_time(document: Document, given: object) -> float | None:
    def valid(value: Any) -> bool:
        return isinstance(value, Real) and not isinstance(value, bool) and value < 10**30 and not value <= 0

    own = document.root.get("sample_time")
    if own is not None and not valid(own):
        raise document.location("sample_time").error("sample_time must be a positive number, without quotes.")
    if given is not None and not valid(given):
        raise SpecError(f"{document.origin}: the sample time must be a positive number.")
    chosen: Any = own if given is None else given
    return None if chosen is None else float(chosen)


def _substeps(document: Document, expander: Expander) -> int:
    location = document.location("substeps")
    with location:
        substeps = expander.count(document.root.get("substeps", 1), {}, "substeps")
    if not 1 <= substeps <= limits.SUBSTEPS:
        raise location.error(f"substeps must be from 1 to the limit of {limits.SUBSTEPS}.")
    return substeps
