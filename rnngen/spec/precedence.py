"""Finds products such as `g * A @ x`, which reads as `(g * A) @ x` but is mostly meant as `g * (A @ x)`."""

import ast
from collections.abc import Sequence
from functools import reduce

from rnngen.spec.mistakes import Mistake
from rnngen.spec.model import Expr, Number
from rnngen.spec.syntax import OPERATORS, quote

_LONGEST = 300


def chain(tree: ast.BinOp) -> list[ast.BinOp]:
    """The operations of `a * b / c @ d @ e`, from the left. Empty unless `tree` has that form."""
    links: list[ast.BinOp] = []
    link: ast.expr = tree
    for operators in ((ast.MatMult,), (ast.Mult, ast.Div)):
        before = len(links)
        # Brackets leave no node, but what is in them starts after the whole does.
        while isinstance(link, ast.BinOp) and isinstance(link.op, operators) and _start(link) == _start(tree):
            links.append(link)
            link = link.left
        if len(links) == before:
            return []
    return links[::-1]


def operate_or_advise(links: Sequence[ast.BinOp], link: ast.BinOp, left: Expr, right: Expr) -> Expr:
    """One operation of the chain. If the shapes do not fit, missing brackets are the likely cause."""
    try:
        return OPERATORS[type(link.op)](left, right)
    except Mistake as mistake:
        if not str(mistake).startswith("shape mismatch"):
            raise
        sign = "*" if isinstance(links[_element_wise(links) - 1].op, ast.Mult) else "/"
        advice = f"`g {sign} A @ x` is `(g {sign} A) @ x`: did you mean `g {sign} (A @ x)`?"
        raise Mistake(f"{mistake} {advice}") from None


def note(links: Sequence[ast.BinOp], results: Sequence[Expr], factors: Sequence[Expr]) -> str | None:
    """Both readings, if there is a second that gives another value.

    Link i takes `results[i]` and `factors[i]`, and gives `results[i + 1]`.
    """
    for split in reversed(range(_element_wise(links))):
        link, left, right = links[split], results[split], factors[split]
        multiplies = isinstance(link.op, ast.Mult)
        if multiplies and _scales_rows(left):
            return None
        try:
            for later, factor in zip(links[split + 1 :], factors[split + 1 :], strict=True):
                right = OPERATORS[type(later.op)](right, factor)
            other = OPERATORS[type(link.op)](left, right)
        except Mistake:
            continue
        # One number in every element is as good as a scalar.
        if not other.size or (multiplies and isinstance(left, Number) and other.shape == results[-1].shape):
            return None
        # In `W * mask @ x`, the other reading is a matrix where a vector is wanted.
        if len(other.shape) < 2 or len(results[-1].shape) == 2:
            return f"{_question(links, split)} Write the brackets of the one that you mean."
    return None


def _question(links: Sequence[ast.BinOp], split: int) -> str:
    """Spells the chain as it is read, and with the link `split` last."""
    count, link = _element_wise(links), links[split]
    read = _continued(ast.Name(f"({quote(links[count - 1], _LONGEST)[1:-1]})"), links[count:])
    other = ast.BinOp(link.left, link.op, _continued(link.right, links[split + 1 :]))
    return "{} is {}: did you mean {}?".format(*(quote(tree, _LONGEST) for tree in (links[-1], read, other)))


def _scales_rows(factor: Expr) -> bool:
    """A scalar or a column does the same before a matrix product as after it."""
    return factor.shape[-1:] in ((), (1,))


def _element_wise(links: Sequence[ast.BinOp]) -> int:
    return sum(not isinstance(link.op, ast.MatMult) for link in links)


def _continued(first: ast.expr, links: Sequence[ast.BinOp]) -> ast.expr:
    return reduce(lambda left, link: ast.BinOp(left, link.op, link.right), links, first)


def _start(tree: ast.expr) -> tuple[int, int]:
    return tree.lineno, tree.col_offset
