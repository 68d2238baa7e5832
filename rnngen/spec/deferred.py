"""Expressions that wait for the shapes of the signals that they read.

Equations come in any order, so each is first expanded into this form, which tells what it needs.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from rnngen.spec import limits, syntax
from rnngen.spec.document import Location
from rnngen.spec.graph import operands_of, topological_order
from rnngen.spec.mistakes import Mistake
from rnngen.spec.model import Expr, Name, Number, Reshape


@dataclass(frozen=True)
class SignalRef:
    """A signal's values from `first` to `last` steps ago."""

    name: str
    first: int = 0
    last: int = 0


@dataclass(frozen=True, eq=False)
class DeferredCall:
    build: Callable[..., Expr]
    operands: tuple[Term, ...]
    tree: ast.AST | None


Term = Expr | SignalRef | DeferredCall


def apply(build: Callable[..., Expr], *operands: Term, tree: ast.AST | None = None) -> Term:
    """`build(*operands)`: now if their shapes are known, and otherwise later."""
    deferred = DeferredCall(build, operands, tree)
    ready = [operand for operand in operands if isinstance(operand, Expr)]
    return _run(deferred, ready) if len(ready) == len(operands) else deferred


def _run(deferred: DeferredCall, operands: list[Expr]) -> Expr:
    try:
        return deferred.build(*operands)
    except Mistake as mistake:
        if deferred.tree is None:
            raise
        raise Mistake(f"in {syntax.quote(deferred.tree)}, {mistake}") from None


class DeferredExpr:
    def __init__(self, result: Term) -> None:
        self._terms = topological_order(
            [result], lambda term: term.operands if isinstance(term, DeferredCall) else ()
        )
        self.references = [term for term in self._terms if isinstance(term, SignalRef)]

    def build(self, resolve: Callable[[SignalRef], Expr], budget: limits.Budget) -> Expr:
        values: dict[Term, Expr] = {}
        for term in self._terms:
            if isinstance(term, DeferredCall):
                values[term] = _run(term, [values[operand] for operand in term.operands])
            else:
                values[term] = resolve(term) if isinstance(term, SignalRef) else term
        result = values[self._terms[-1]]
        budget.spend(len(values) // 2)
        _check_limits(result, budget)
        return result


@dataclass(frozen=True)
class Definition:
    """A signal's equation. It has the declared size of `sized_as`; `renamed` redirects undelayed reads."""

    expression: DeferredExpr
    text: str
    location: Location
    sized_as: str
    renamed: Mapping[str, str] = field(default_factory=dict)

    def needs(self) -> list[str]:
        """The signals whose value at this same step it reads."""
        return [
            self.renamed.get(read.name, read.name) for read in self.expression.references if read.first == 0
        ]


def _check_limits(result: Expr, budget: limits.Budget) -> None:
    def operands(value: Expr) -> tuple[Expr, ...]:
        found = operands_of(value)
        budget.spend(1 + len(found) // 4)
        return found

    depths: dict[Expr, int] = {}
    for value in topological_order([result], operands):
        if not isinstance(value, Name | Number | Reshape):
            budget.compute(value.size)
        depths[value] = 1 + max(map(depths.__getitem__, operands_of(value)), default=0)
    if depths[result] > limits.EXPRESSION_DEPTH:
        raise Mistake(
            f"operations are chained deeper than the limit of {limits.EXPRESSION_DEPTH}. "
            "Split this into several equations."
        )
