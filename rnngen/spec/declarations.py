"""Reads the tables of sizes, constants, functions and signals into the scope."""

import ast
import operator
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from rnngen.errors import SpecError
from rnngen.spec import algebra, limits, syntax
from rnngen.spec.document import Document, Location
from rnngen.spec.expand import Bindings, Expander
from rnngen.spec.graph import Cycle, topological_order
from rnngen.spec.mistakes import Mistake, brief, listing, suggestion
from rnngen.spec.model import Shape
from rnngen.spec.scope import Function, Scope

Timing = Literal["now", "next", "rate"]


@dataclass(frozen=True)
class Entry:
    """A table's entry, or one member of it if it is a family."""

    name: str
    timing: Timing
    value: Any
    bound: Bindings
    location: Location
    # Under a key of several names, such as "a, b": this name's position, and their number.
    part: tuple[int, int] | None = None


def entries(document: Document, table: str, expander: Expander) -> Iterator[Entry]:
    """Lists a table's entries. Neighbours with one `for` clause share a loop, to keep a layer together."""
    keys = []
    for location, value in document.entries(table):
        with location:
            head, clauses = syntax.key(location.key)
            keys.append(([ast.dump(clause) for clause in clauses], clauses, head, location, value))
    for _, neighbours in groupby(keys, key=lambda key: key[0]):
        group = list(neighbours)
        with group[0][3]:
            loop = list(expander.members(group[0][1], {}))
        for bound in loop:
            for _, _, head, location, value in group:
                heads = head.elts if isinstance(head, ast.Tuple) and table == "equations" else []
                for position, member in enumerate(heads or [head]):
                    with location:
                        expander.scope.budget.spend(4)
                        name, timing = _defined(member, bound, expander)
                        if timing != "now" and table != "equations":
                            raise Mistake(f"under [{table}], write the plain name '{name}'.")
                    yield Entry(
                        name, timing, value, bound, location, (position, len(heads)) if heads else None
                    )


def _defined(head: ast.expr, bound: Bindings, expander: Expander) -> tuple[str, Timing]:
    timing: Timing = "now"
    if isinstance(head, ast.Call):
        offset = expander.time_offset(head, bound)
        if offset in (0, 1):
            head, timing = head.func, "next" if offset else "now"
        elif syntax.is_name(head.func, "der") and len(head.args) == 1 and not head.keywords:
            head, timing = head.args[0], "rate"
    match head:
        case ast.Name(id=name):
            return syntax.legal_name(name), timing
        case ast.Subscript(value=ast.Name(id=family), slice=index):
            return expander.member_name(syntax.legal_name(family), index, bound), timing
        case ast.Tuple():
            raise Mistake("only an equation's key may list several names. Give each an entry of its own.")
    raise Mistake('a key is a name such as x, "x(k+1)", "der(x)" or "x[i] for i in range(n)". Time is k.')


def read_functions(document: Document, scope: Scope) -> None:
    for location, body in document.entries("functions"):
        with location:
            head, clauses = syntax.key(location.key)
            if clauses or not (
                isinstance(head, ast.Call)
                and not head.keywords
                and all(isinstance(part, ast.Name) for part in (head.func, *head.args))
            ):
                raise Mistake('a function\'s key names it and its arguments, as in "f(x, a)".')
            name, *arguments = map(syntax.legal_name, syntax.names_in(head))
            if len(set(arguments)) < len(arguments):
                raise Mistake("two arguments have the same name. Rename one.")
            scope.declare(name, location)
            scope.functions[name] = Function(tuple(arguments), syntax.expression(body))
    calls = {
        name: [getattr(node.func, "id", "") for node in ast.walk(function.body) if isinstance(node, ast.Call)]
        for name, function in scope.functions.items()
    }
    _in_order(calls, scope, "a function cannot call itself")


def read_numbers(document: Document, overrides: Mapping[str, int], expander: Expander) -> dict[str, int]:
    """Evaluates [sizes] and [constants], which may use one another in any order. Returns the sizes."""
    scope = expander.scope
    trees, sizes = {}, {}
    for table in ("sizes", "constants"):
        for location, value in document.entries(table):
            with location:
                name = syntax.legal_name(location.key)
                scope.declare(name, location)
                trees[name] = syntax.expression(value)
            if table == "sizes":
                sizes[name] = 0
    for name, size in _checked_overrides(overrides, sizes, document.origin).items():
        trees[name] = ast.Constant(size)
    uses = {name: syntax.names_in(tree) for name, tree in trees.items()}
    for name, function in scope.functions.items():
        uses[name] = [
            used for used in syntax.names_in(function.body) if used not in (name, *function.arguments)
        ]
    for name in _in_order(uses, scope, "a value cannot depend on itself"):
        if name in trees:
            with scope.locations[name]:
                value = expander.term(trees[name], {})
                if name in sizes:
                    if isinstance(trees[name], ast.Constant) and algebra.real(value, name) % 1:
                        raise Mistake(f"a size is a whole number. Move '{name}' to [constants].")
                    sizes[name] = algebra.count(value, f"the size '{name}'")
                scope.values[name] = value
    return sizes


def _in_order(uses: Mapping[str, list[str]], scope: Scope, rule: str) -> list[str]:
    try:
        return topological_order(uses, lambda name: [used for used in uses[name] if used in uses])
    except Cycle as loop:
        raise scope.locations[loop.path[0]].error(f"{rule}: {brief(' -> '.join(loop.path))}.") from None


def _checked_overrides(overrides: Mapping[str, int], sizes: Mapping[str, int], origin: str) -> dict[str, int]:
    if not isinstance(overrides, Mapping):
        raise SpecError(f'{origin}: sizes must be a dict such as {{"nh": 20}}.')
    overrides = {unicodedata.normalize("NFKC", str(name)): size for name, size in overrides.items()}
    for name, size in overrides.items():
        if name not in sizes:
            fix = f"The sizes are: {listing(sizes)}. {suggestion(name, sizes)}".strip()
            raise SpecError(f"{origin}: there is no size '{brief(name)}'. {fix}")
        try:
            valid = not isinstance(size, bool) and 0 <= operator.index(size) <= limits.ELEMENTS
        except TypeError:
            valid = False
        if not valid:
            raise SpecError(
                f"{origin}: the size '{name}' must be a whole number "
                f"from 0 to the limit of {limits.ELEMENTS:,}."
            )
    return {name: operator.index(size) for name, size in overrides.items()}


def read_shapes(document: Document, table: str, expander: Expander) -> dict[str, tuple[Shape, Location]]:
    """The shapes of the signals under [inputs], [outputs] or [states]."""
    shapes = {}
    for entry in entries(document, table, expander):
        with entry.location:
            lengths = entry.value if isinstance(entry.value, list) else [entry.value]
            if isinstance(entry.value, dict) or not 1 <= len(lengths) <= 1 + (table == "states"):
                raise Mistake(
                    'a signal has one size, such as 1 or "nh". Only a state may be [rows, columns].'
                )
            if entry.name in shapes:
                raise Mistake(f"'{entry.name}' is listed twice. Remove one.")
            shape = tuple(expander.count(n, entry.bound, f"the size of '{entry.name}'") for n in lengths)
            shapes[entry.name] = algebra.checked(shape), entry.location
    return shapes
