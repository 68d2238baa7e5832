"""A step's loss as residuals whose half squares add up to it, for the Kalman filter."""

from __future__ import annotations

import math

from rnngen.ir import build
from rnngen.ir.node import Node, Op
from rnngen.ir.step import Step

# Rounding may take a loss this far below zero.
_SLACK = 1e-6


def measurements(step: Step) -> tuple[Node, list[int]]:
    """The residuals, and the number of the output that each belongs to."""
    outputs: list[int] = []
    residuals, first = [], 0
    for name, size in step.spec.outputs.items():
        loss = step.losses[name]
        if loss.equals(0):
            roots = []
        elif name not in step.spec.losses:
            roots = [loss.args[0]]
        else:
            term, known = loss.args if loss.calls("guard") else (build.constant(1, loss.size), loss)
            squares = _square_roots(term, 2.0)
            if squares is None or (known.size > 1 and any(root.size != known.size for root in squares)):
                squares = [_root(term)]
            roots = [build.apply("guard", root, known) for root in squares]
        for root in roots:
            residuals.append(root)
            outputs += range(first, first + size) if root.size == size else [first] * root.size
        first += size
    return (build.concat(residuals), outputs) if residuals else (build.constant(0), [0])


def _square_roots(term: Node, factor: float) -> list[Node] | None:
    """Nodes whose squares add up to `factor` times `term`, if it is written as a sum of squares."""
    if term.calls("mul", "div"):
        a, b = term.args
        if term.name == "mul" and a is b:
            return [build.apply("mul", build.constant(math.sqrt(factor)), a)]
        if term.name == "mul" and a.op is Op.CONSTANT:
            a, b = b, a
        if b.op is Op.CONSTANT and b.value > 0:
            return _square_roots(a, factor * b.value if term.name == "mul" else factor / b.value)
    elif term.op is Op.PRODUCT and term.size == 1 and term.args[0] is term.args[1]:
        return _square_roots(build.apply("mul", *term.args), factor)
    elif (term.op is Op.SCATTER and term.size == 1) or (
        term.calls("add") and term.args[0].size == term.args[1].size
    ):
        parts = [_square_roots(arg, factor) or [] for arg in term.args]
        return [root for part in parts for root in part] if all(parts) else None
    return None


def _root(term: Node) -> Node:
    """The root of twice `term`, or NaN where that is negative."""
    zero = build.constant(0)
    root = build.apply("sqrt", build.apply("mul", build.constant(2), term))
    otherwise = build.apply("if_le", build.constant(-_SLACK), term, zero, build.constant(math.nan))
    return build.apply("if_lt", zero, term, root, otherwise)
