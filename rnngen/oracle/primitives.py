"""The language's element-wise primitives over hyper-dual numbers, with derivatives written by hand."""

from collections.abc import Callable, Mapping

import numpy as np

from rnngen.oracle.hyperdual import Array, HyperDual, bilinear, choose, jointly_linear, linear, smooth, times

# A function's value, slope and curvature.
Taylor = tuple[Array, Array, Array]


def _logistic(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    result: Array = np.where(x >= 0, 1, small) / (1 + small)
    return result


def _sigmoid(x: Array) -> Taylor:
    value = _logistic(x)
    slope = value * _logistic(-x)
    return value, slope, -slope * np.tanh(x / 2)


def _tanh(x: Array) -> Taylor:
    value, slope = np.tanh(x), np.cosh(x) ** -2
    return value, slope, -2 * value * slope


def _softplus(x: Array) -> Taylor:
    slope = _logistic(x)
    return np.logaddexp(0, x), slope, slope * _logistic(-x)


def _sqrt(x: Array) -> Taylor:
    value = np.sqrt(x)
    return value, 0.5 / value, -0.25 / (x * value)


def _atan(x: Array) -> Taylor:
    slope = 1 / (1 + x * x)
    return np.arctan(x), slope, -2 * x * slope * slope


def _unary(taylor: Callable[[Array], Taylor]) -> Callable[[HyperDual], HyperDual]:
    def apply(z: HyperDual) -> HyperDual:
        value, slope, curvature = taylor(z.x)
        return smooth(value, [z], [slope], [[curvature]])

    return apply


def _multiply(p: HyperDual, q: HyperDual) -> HyperDual:
    value = p.x * q.x
    # Only an infinite factor needs the care that `smooth` takes over zeros.
    if all(part is None or np.isfinite(part).all() for part in (value, p.b, q.b)):
        return bilinear(np.multiply, p, q)
    zero, one = np.zeros(1, value.dtype), np.ones(1, value.dtype)
    return smooth(value, (p, q), (q.x, p.x), ((zero, one), (one, zero)))


def _divide(p: HyperDual, q: HyperDual) -> HyperDual:
    value, inverse = p.x / q.x, 1 / q.x
    mixed = -inverse * inverse
    curvatures = ((np.zeros_like(value), mixed), (mixed, -2 * value * mixed))
    return smooth(value, (p, q), (inverse, -value * inverse), curvatures)


def _power(p: HyperDual, q: HyperDual) -> HyperDual:
    base, exponent = p.x, q.x
    value, lower, log = base**exponent, base ** (exponent - 1), np.log(base)
    # At base 0 each partial is a vanishing factor times an infinite one, and its limit is zero.
    slopes = times(lower, exponent), times(log, value)
    mixed = times(1 + exponent * log, lower)
    in_base = times(base ** (exponent - 2), exponent * (exponent - 1))
    return smooth(value, (p, q), slopes, ((in_base, mixed), (mixed, times(log * log, value))))


PRIMITIVES: Mapping[str, Callable[..., HyperDual]] = {
    "neg": lambda z: linear(np.negative, z),
    "tanh": _unary(_tanh),
    "sigmoid": _unary(_sigmoid),
    "softplus": _unary(_softplus),
    "exp": _unary(lambda x: (np.exp(x),) * 3),
    "log": _unary(lambda x: (np.log(x), 1 / x, -1 / (x * x))),
    "sqrt": _unary(_sqrt),
    "sin": _unary(lambda x: (np.sin(x), np.cos(x), -np.sin(x))),
    "cos": _unary(lambda x: (np.cos(x), -np.sin(x), -np.cos(x))),
    "atan": _unary(_atan),
    "abs": _unary(lambda x: (np.abs(x), np.sign(x), np.zeros_like(x))),
    "sign": lambda z: HyperDual(np.sign(z.x)),
    "add": lambda p, q: jointly_linear(lambda parts: parts[0] + parts[1], (p, q)),
    "sub": lambda p, q: jointly_linear(lambda parts: parts[0] - parts[1], (p, q)),
    "mul": _multiply,
    "div": _divide,
    "pow": _power,
    "min": lambda p, q: choose((p.x < q.x) | np.isnan(p.x), p, q),
    "max": lambda p, q: choose((p.x > q.x) | np.isnan(p.x), p, q),
    "if_lt": lambda left, right, p, q: choose(left.x < right.x, p, q),
    "if_le": lambda left, right, p, q: choose(left.x <= right.x, p, q),
    "if_eq": lambda left, right, p, q: choose(left.x == right.x, p, q),
}
