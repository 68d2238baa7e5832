"""Takes an element-wise node; gives its partial derivatives as nodes. sympy does the calculus."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, reduce

import sympy

from rnngen.ir import build
from rnngen.ir.node import Node

_ARGUMENTS = sympy.symbols("a b", real=True)
_guard = sympy.Function("guard")


def _primitive(name: str, *slopes: Callable[..., sympy.Expr]) -> sympy.FunctionClass:
    """A function that sympy must keep whole: spelled out, its slope is NaN where it saturates."""
    return type(name, (sympy.Function,), {"fdiff": lambda self, at=1: slopes[at - 1](*self.args)})


_sigmoid: sympy.FunctionClass = _primitive("sigmoid", lambda a: _sigmoid(a) * (1 - _sigmoid(a)))
_power: sympy.FunctionClass = _primitive(
    "pow", lambda a, b: _guard(_power(a, b - 1), b), lambda a, b: _guard(sympy.log(a), _power(a, b))
)

_DEFINITIONS: Mapping[str, Callable[..., sympy.Expr]] = {
    "neg": lambda a: -a,
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "pow": _power,
    "half_square": lambda a: a**2 / 2,
    "sigmoid": _sigmoid,
    "softplus": _primitive("softplus", _sigmoid),
    "abs": sympy.Abs,
    "sign": _primitive("sign", lambda a: sympy.S.Zero),
    **{name: getattr(sympy, name) for name in ("tanh", "exp", "log", "sqrt", "sin", "cos", "atan")},
}


@cache
def _slope(function: str, arity: int, position: int) -> sympy.Expr:
    return sympy.diff(_DEFINITIONS[function](*_ARGUMENTS[:arity]), _ARGUMENTS[position])


def partial(node: Node, position: int) -> Node:
    """The derivative of `node` by one argument. Interning finds `node` itself in it, as in 1 - tanh^2."""
    values = dict(zip(_ARGUMENTS, node.args, strict=False))
    return _to_node(_slope(node.name, len(node.args), position), values)


def _to_node(expr: sympy.Expr, values: Mapping[sympy.Symbol, Node]) -> Node:
    if expr.is_Symbol:
        return values[expr]
    if expr.is_number:
        return build.constant(float(expr))
    args = [_to_node(arg, values) for arg in expr.args]
    if expr.is_Add or expr.is_Mul:
        return reduce(lambda a, b: build.apply("add" if expr.is_Add else "mul", a, b), args)
    return build.apply(type(expr).__name__.lower(), *args)
