"""The functions that a spec can call, each built from primitives."""

import math
from collections.abc import Callable
from functools import partial

from rnngen.spec import algebra
from rnngen.spec.algebra import call, count, integer, number
from rnngen.spec.mistakes import Mistake, describe
from rnngen.spec.model import Concat, Expr, Number
from rnngen.spec.primitives import PRIMITIVES

# Functions added since format 1 must stay out of this set, or they would break specs that use the name.
RESERVED = frozenset((
    "tanh", "sigmoid", "softplus", "exp", "log", "sqrt", "sin", "cos", "atan", "abs", "sign",
    "relu", "silu", "min", "max", "clip", "where", "concat", "sum", "mean", "dot", "taps",
))  # fmt: skip

# Shorthands, written as a spec's own [functions] are.
FORMULAS = {
    "relu": (("x",), "max(x, 0)"),
    "silu": (("x",), "x * sigmoid(x)"),
    "clip": (("x", "low", "high"), "min(max(x, low), high)"),
    "square": (("x",), "x * x"),
    "tan": (("x",), "sin(x) / cos(x)"),
    "cosh": (("x",), "0.5 * (exp(x) + exp(-x))"),
    # The difference of exponentials would cancel near zero.
    "sinh": (("x",), "tanh(x) * cosh(x)"),
    "softsign": (("x",), "x / (1 + abs(x))"),
    "leaky_relu": (("x", "slope"), "where(x > 0, x, slope * x)"),
    "elu": (("x", "alpha"), "where(x > 0, x, alpha * (exp(min(x, 0)) - 1))"),
    "gelu": (("x",), f"0.5 * x * (1 + tanh({math.sqrt(2 / math.pi)} * (x + 0.044715 * x * x * x)))"),
    "huber": (("e", "delta"), "where(abs(e) <= delta, 0.5 * e * e, delta * (abs(e) - 0.5 * delta))"),
    "logsigmoid": (("x",), "-softplus(-x)"),
    "hardtanh": (("x",), "clip(x, -1, 1)"),
    "mish": (("x",), "x * tanh(softplus(x))"),
    "asin": (("x",), "2 * atan(x / (1 + sqrt((1 - x) * (1 + x))))"),
    "acos": (("x",), "atan2(sqrt((1 - x) * (1 + x)), x)"),
    # The smaller side is divided by the larger, so the slope is right on both axes.
    "atan2": (
        ("y", "x"),
        "where(abs(x) > abs(y), atan(y / where(x == 0, 1, x))"
        f" + where(x > 0, 0, where(y < 0, -1, 1) * {math.pi}),"
        f" sign(y) * {math.pi / 2} - atan(x / where(y == 0, 1, y)))",
    ),
    "norm": (("x",), "sqrt(sum(x * x))"),
    "var": (("x",), "mean(square(x - mean(x)))"),
    "std": (("x",), "sqrt(var(x))"),
    "rms_norm": (("x", "eps"), "x / sqrt(mean(x * x) + eps)"),
    "layer_norm": (("x", "eps"), "rms_norm(x - mean(x), eps)"),
}
LAST_ARGUMENT_DEFAULTS = {"leaky_relu": 0.01, "elu": 1.0, "huber": 1.0, "rms_norm": 1e-5, "layer_norm": 1e-5}

# Other spellings, from NumPy, PyTorch and print. A spec's own name comes first.
ALIASES = {
    "maximum": "max",
    "minimum": "min",
    "clamp": "clip",
    "concatenate": "concat",
    "cat": "concat",
    "chunk": "split",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arctan2": "atan2",
    "ln": "log",
    "σ": "sigmoid",
}
MODULES = frozenset(("np", "numpy", "jnp", "torch", "F", "nn", "math"))
# Functions that people reach for, and what to write.
ABSENT = {
    **dict.fromkeys(("inv", "solve"), "write out a small inverse, or make the inverse the parameter."),
    **dict.fromkeys(("pow", "power"), "write x**p."),
    "expm": 'give the rate as "der(x)" = "A @ x", and it is integrated.',
    "matmul": "write A @ x.",
    "transpose": "write W.T.",
    "sigma": "write sigmoid(x).",
    "cumsum": "write [sum(x[:i+1]) for i in range(n)].",
}


def _sum(value: Expr, axis: Expr | None = None) -> Expr:
    return algebra.total(value, None if axis is None else integer(axis, "the axis"))


def _mean(value: Expr, axis: Expr | None = None) -> Expr:
    summed = _sum(value, axis)
    return call("div", summed, number(value.size // summed.size)) if summed.size else summed


def _reshape(value: Expr, *lengths: Expr) -> Expr:
    shape = [integer(length, "a size") for length in lengths]
    known = math.prod(length for length in shape if length != -1)
    if min(shape) < -1 or shape.count(-1) > 1:
        raise Mistake("sizes cannot be negative, but for one -1 that stands for the rest.")
    return algebra.reshape(value, tuple(value.size // max(known, 1) if n == -1 else n for n in shape))


def _split(value: Expr, parts: Expr) -> Expr:
    n = count(parts, "the number of parts")
    if not n or _vector(value, "split").size % n:
        raise Mistake(f"shape mismatch: {describe(value.shape)} has no {n} equal parts.")
    return algebra.reshape(value, (n, value.size // n))


def unpack(position: int, names: int, value: Expr) -> Expr:
    """One row or element of a value, for a key that lists several names."""
    if value.shape[:1] != (names,):
        raise Mistake(
            f"shape mismatch: {names} names cannot take {describe(value.shape)}. Write split(x, {names})."
        )
    return algebra.select([position], value)


def _vector(value: Expr, function: str) -> Expr:
    if len(value.shape) == 2:
        raise Mistake(f"{function} takes a vector, not {describe(value.shape)}.")
    return algebra.as_vector(value)


def _outer(left: Expr, right: Expr) -> Expr:
    return call("mul", algebra.reshape(_vector(left, "outer"), (left.size, 1)), _vector(right, "outer"))


def _filled(value: float, *lengths: Expr) -> Expr:
    return Number(algebra.checked(tuple(count(length, "a size") for length in lengths)), value)


def _eye(length: Expr) -> Expr:
    n = count(length, "a size")
    shape, one = algebra.checked((n, n)), number(1)
    return Concat(shape, (one, Number((n,), 0.0)) * (n - 1) + (one,)) if n > 1 else Number(shape, 1.0)


def _diag(value: Expr) -> Expr:
    if len(value.shape) < 2:
        return call("mul", _eye(number(value.size)), value)
    stride = value.shape[1] + 1
    stop = min(min(value.shape) * stride, value.size)
    return algebra.select([slice(0, stop, stride)], algebra.reshape(value, (value.size,)))


def _softmax(value: Expr) -> Expr:
    value = largest = _vector(value, "softmax")
    while largest.size > 1:
        half = (largest.size + 1) // 2
        halves = (algebra.select([part], largest) for part in (slice(half), slice(-half, None)))
        largest = call("max", *halves)
    powers = call("exp", call("sub", value, largest))
    return call("div", powers, algebra.total(powers))


def matrix(*rows: Expr) -> Expr:
    """`[[a, b], [c, d]]`, from its rows."""
    if len({row.shape for row in rows}) > 1 or len(rows[0].shape) != 1:
        raise Mistake("a matrix is a list of rows of the same size.")
    return algebra.join((len(rows), rows[0].size), rows)


# Name: how to build it, and the least and most arguments.
BUILDERS: dict[str, tuple[Callable[..., Expr], int, float]] = {
    **{name: (partial(call, name), p.arity, p.arity) for name, p in PRIMITIVES.items() if p.by_name},
    "concat": (algebra.concat, 1, math.inf),
    "sum": (_sum, 1, 2),
    "mean": (_mean, 1, 2),
    "dot": (algebra.product, 2, 2),
    "reshape": (_reshape, 2, 3),
    "split": (_split, 2, 2),
    "outer": (_outer, 2, 2),
    "diag": (_diag, 1, 1),
    "softmax": (_softmax, 1, 1),
    "eye": (_eye, 1, 1),
    "zeros": (partial(_filled, 0.0), 1, 2),
    "ones": (partial(_filled, 1.0), 1, 2),
}

# These build many nodes, so a call counts as this many operations.
COSTS = {"softmax": 100, "eye": 100, "diag": 100}

# What a function does with `... for i in range(...)`.
OVER_FAMILIES: dict[str, Callable[..., Expr]] = {
    "concat": algebra.concat,
    "sum": algebra.add_all,
    "mean": lambda *terms: call("div", algebra.add_all(*terms), number(len(terms))),
}

NAMES = (*BUILDERS, *FORMULAS, "arange", "where", "taps", "target", "der")
