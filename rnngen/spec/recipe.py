"""An expression that waits for the shapes of the signals that it reads.

Equations come in any order, so each is first expanded into a recipe, which tells what it needs.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from rnngen.spec import limits, syntax
from rnngen.spec.graph import needs_first, operands_of
from rnngen.spec.mistakes import Mistake
from rnngen.spec.model import Expr, Name, Number, Reshape


@dataclass(frozen=True)
class Reference:
    """A signal's values from `first` to `last` steps ago."""

    name: str
    first: int = 0
    last: int = 0


@dataclass(frozen=True, eq=False)
class Step:
    build: Callable[..., Expr]
    operands: tuple[Term, ...]
    tree: ast.AST | None


Term = Expr | Reference | Step


def apply(build: Callable[..., Expr], *operands: Term, tree: ast.AST | None = None) -> Term:
    """`build(*operands)`: now if their shapes are known, and otherwise later."""
    step = Step(build, operands, tree)
    ready = [operand for operand in operands if isinstance(operand, Expr)]
    return _run(step, ready) if len(ready) == len(operands) else step


def _run(step: Step, operands: list[Expr]) -> Expr:
    try:
        return step.build(*operands)
    except Mistake as mistake:
        if step.tree is None:
            raise
        raise Mistake(f"in {syntax.quote(step.tree)}, {mistake}") from None


class Recipe:
    def __init__(self, result: Term) -> None:
        self._terms = needs_first([result], lambda term: term.operands if isinstance(term, Step) else ())
        self.references = [term for term in self._terms if isinstance(term, Reference)]

    def build(self, resolve: Callable[[Reference], Expr], budget: limits.Budget) -> Expr:
        values: dict[Term, Expr] = {}
        for term in self._terms:
            if isinstance(term, Step):
                values[term] = _run(term, [values[operand] for operand in term.operands])
            else:
                values[term] = resolve(term) if isinstance(term, Reference) else term
        result = values[self._terms[-1]]
        budget.spend(len(values) // 2)
        _check_limits(result, budget)
        return result


def _check_limits(result: Expr, budget: limits.Budget) -> None:
    def operands(value: Expr) -> tuple[Expr, ...]:
        found = operands_of(value)
        budget.spend(1 + len(found) // 4)
        return found

    depths: dict[Expr, int] = {}
    for value in needs_first([result], operands):
        if not isinstance(value, Name | Number | Reshape):
            budget.compute(value.size)
        depths[value] = 1 + max(map(depths.__getitem__, operands_of(value)), default=0)
    if depths[result] > limits.EXPRESSION_DEPTH:
        raise Mistake(
            f"operations are chained deeper than the limit of {limits.EXPRESSION_DEPTH}. "
            "Split this into several equations."
        )
