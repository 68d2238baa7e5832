"""The names that a spec declares, and what each stands for in an expression."""

import ast
import math
import re
from dataclasses import dataclass

from rnngen.spec import algebra, library, limits
from rnngen.spec.deferred import SignalRef, Term
from rnngen.spec.document import Location
from rnngen.spec.mistakes import Mistake, brief, listing, suggestion

NO_SAMPLE_TIME = (
    "needs a sample time. Pass --sample-time (in Python, sample_time=), "
    "or write `sample_time = 0.1` above the spec's first table."
)


@dataclass(frozen=True)
class Function:
    arguments: tuple[str, ...]
    body: ast.expr


def next_of(name: str) -> str:
    return f"{name}(k+1)"


def rate_of(name: str) -> str:
    return f"der({name})"


def target_of(name: str) -> str:
    return f"target({name})"


def delayed_of(name: str) -> str:
    return f"delayed({name})"


class Scope:
    def __init__(self, sample_time: float | None) -> None:
        self.sample_time = sample_time
        self.budget = limits.Budget()
        self.values: dict[str, Term] = {}
        self.functions: dict[str, Function] = {}
        self.families: dict[str, list[str]] = {}
        self.locations: dict[str, Location] = {}
        # Signals such as `x(k+1)`, `der(x)` and `target(y)`.
        self.derived: set[str] = set()

    def declare(self, name: str, location: Location) -> None:
        family, indexed, _ = name.partition("[")
        clash = self.locations.get(name) or self.locations.get(family)
        if not indexed and name in self.families:
            clash = self.locations[self.families[name][0]] if self.families[name] else None
        if clash:
            raise Mistake(
                f"'{name}' is defined twice: here, and as '{brief(clash.key)}' under [{clash.table}]. "
                "Remove or rename one."
            )
        self.locations[name] = location
        if indexed:
            self.families.setdefault(family, []).append(name)

    def declare_signal(self, name: str, location: Location) -> None:
        self.declare(name, location)
        self.values[name] = SignalRef(name)

    def look_up(self, name: str) -> Term:
        if name in self.values:
            return self.values[name]
        if name in self.locations and name not in self.functions:
            raise Mistake(f"'{name}' cannot be used here: only sizes and constants can.")
        family = name.partition("[")[0]
        if family in self.families:
            raise Mistake(
                f"there is no '{name}'. "
                f"The family '{family}' has the members: {listing(self.families[family])}."
            )
        if name == "pi":
            return algebra.number(math.pi)
        if name == "dt":
            if self.sample_time is None:
                raise Mistake(f"'dt' {NO_SAMPLE_TIME}")
            return algebra.number(self.sample_time)
        if name == "k":
            raise Mistake("k can only stand in a delay, such as x(k-1).")
        if "·" in name:
            raise Mistake(
                "`·` is not a product. Write `*` element by element, or `@` for the matrix product."
            )
        if name in self.functions or name in library.RESERVED:
            raise Mistake(f"'{name}' is a function. Call it, as in {name}(x).")
        fix = f"Declare it, or use one of: {listing(self.values)}." if self.values else "Declare it."
        if re.search(r"_(prev|old|last|[kt]m?1)$", name):
            raise Mistake(f"unknown name '{brief(name)}'. A delay is {brief(name.rpartition('_')[0])}(k-1).")
        raise Mistake(f"unknown name '{brief(name)}'. {suggestion(name, self.locations, fix)}")
