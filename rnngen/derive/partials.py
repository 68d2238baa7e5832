"""The partial derivatives of element-wise functions, as nodes. sympy does the calculus."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, reduce

import sympy

from rnngen.ir import build
from rnngen.ir.node import Node
from rnngen.spec.primitives import FUNCTIONS

_ARGUMENTS = sympy.symbols("a b", real=True)


@cache
def _slope(name: str, position: int) -> sympy.Expr:
    # sympy must keep whole the functions that bring their own slopes.
    opaque = {other: sympy.Function(other) for other, f in FUNCTIONS.items() if f.slopes or other == "guard"}
    function, names = FUNCTIONS[name], opaque | {symbol.name: symbol for symbol in _ARGUMENTS}
    if function.slopes:
        return sympy.parse_expr(function.slopes[position], names)
    slope = sympy.parse_expr(function.formula or f"{name}(a)", names).diff(_ARGUMENTS[position])
    assert not slope.has(sympy.Derivative), f"sympy does not know {name}: give its entry a formula or slopes"
    return slope


def partial(node: Node, position: int) -> Node:
    """The derivative of `node` by one argument. Interning finds `node` itself in it, as in 1 - tanh^2."""
    values = dict(zip(_ARGUMENTS, node.args, strict=False))
    return _to_node(_slope(node.name, position), values)


def _to_node(expr: sympy.Expr, values: Mapping[sympy.Symbol, Node]) -> Node:
    if expr.is_Symbol:
        return values[expr]
    if expr.is_number:
        return build.constant(float(expr))
    args = [_to_node(arg, values) for arg in expr.args]
    if expr.is_Add or expr.is_Mul:
        return reduce(lambda a, b: build.apply("add" if expr.is_Add else "mul", a, b), args)
    return build.apply(type(expr).__name__.lower(), *args)
