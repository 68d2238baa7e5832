"""The language's element-wise functions over CasADi values, with derivatives that stay finite.

CasADi's reverse mode multiplies a branch that is not taken by zero, which leaves a NaN in it a NaN. So an
operation that may meet a non-finite number is differentiated at a harmless stand-in wherever it does, and
its own value passes through with no slope.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from math import inf, nan
from typing import Any

import numpy as np

from rnngen.optional import require
from rnngen.spec.primitives import PRIMITIVES

ca = require("casadi", "to_casadi")
Value = Any  # casadi.MX, or casadi.DM if it is a constant


def _is_finite(x: Value) -> Value:
    return ca.fabs(x) < inf


def _falling(x: Value) -> Value:
    """exp(-|x|), with the slopes of its right half at zero, where those of |x| would be zero."""
    return ca.exp(ca.if_else(x < 0, x, -x))


def _sigmoid(x: Value) -> Value:
    small = _falling(x)
    return ca.if_else(x < 0, small, 1) / (1 + small)


def _power(base: Value, exponent: Value) -> Value:
    if not isinstance(exponent, ca.DM):
        return base**exponent
    # CasADi's slopes of x**0 and x**1 are 0 * inf at zero.
    zero, one = exponent == 0, exponent == 1
    if not ca.mmax(zero + one):
        return base**exponent
    return ca.if_else(zero, 1, ca.if_else(one, base, base ** ca.if_else(zero + one, 2, exponent)))


def _first_if(condition: Value, a: Value, b: Value) -> Value:
    """`a` also where it is NaN. CasADi would simplify a != a to false."""
    return ca.if_else(ca.fabs(a) <= inf, ca.if_else(condition, a, b), nan)


# Their slopes are constants, whatever their arguments are.
_PIECEWISE_LINEAR: Mapping[str, Callable[..., Value]] = {
    "neg": operator.neg,
    "add": operator.add,
    "sub": operator.sub,
    "sign": ca.sign,
    "min": lambda a, b: _first_if(a < b, a, b),
    "max": lambda a, b: _first_if(a > b, a, b),
    "if_lt": lambda a, b, x, y: ca.if_else(a < b, x, y),
    "if_le": lambda a, b, x, y: ca.if_else(a <= b, x, y),
    "if_eq": lambda a, b, x, y: ca.if_else(ca.logic_and(a <= b, b <= a), x, y),
}
_SMOOTH: Mapping[str, Callable[..., Value]] = {
    "abs": ca.fabs,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": _power,
    "sigmoid": _sigmoid,
    "softplus": lambda x: ca.if_else(x < 0, 0, x) + ca.log1p(_falling(x)),
}


def plain(name: str, args: Sequence[Value]) -> Value:
    """CasADi's own function of that name, unless one of those above replaces it."""
    function = _PIECEWISE_LINEAR.get(name) or _SMOOTH.get(name) or getattr(ca, name, None)
    return function(*args) if function else PRIMITIVES[name].value(np, *args)


def guarded(name: str, args: Sequence[Value]) -> Value:
    """The function's value, with no slope wherever it or an argument is not finite, or its slope is not."""
    value = plain(name, args)
    if name in _PIECEWISE_LINEAR:
        return value
    conditions = [_is_finite(x) for x in (value, *args)]
    fixed_power = name == "pow" and isinstance(args[1], ca.DM)
    if fixed_power:
        conditions.append(ca.logic_or(args[0] != 0, ca.logic_or(args[1] >= 2, args[1] == 1)))
    elif name in ("sqrt", "pow"):
        conditions.append(args[0] > 0)
    smooth = reduce(ca.logic_and, conditions)
    stand_ins = [ca.if_else(smooth, x, 1) for x in args]
    if fixed_power:  # it must stay a constant, or its slope would need the logarithm of the base
        stand_ins[1] = ca.if_else(_is_finite(args[1]), args[1], 1)
    return ca.if_else(smooth, plain(name, stand_ins), _without_slope(value))


def guarded_product(left: Value, right: Value) -> Value:
    value = ca.mtimes(left, right)
    stand_ins = [ca.if_else(_is_finite(x), x, 0) for x in (left, right)]
    return ca.if_else(_is_finite(value), ca.mtimes(*stand_ins), _without_slope(value))


def _without_slope(x: Value) -> Value:
    """x to within 1e-18. Unlike a call that stops derivatives, rounding survives `Function.expand`."""
    return ca.floor(x * 2.0**60) * 2.0**-60
