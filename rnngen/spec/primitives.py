"""The element-wise functions that all others are made of, with all that the compiler knows about each.

A new one needs an entry here, `v_<name>` in templates/maths/, and its own rule in oracle/primitives.py.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any


class Cost(IntEnum):
    CHEAP = 0  # computed again wherever it is needed
    SLOW = 1  # one slow instruction, whose result is kept
    TRANSCENDENTAL = 2  # a long chain of instructions, which also ends a loop


@dataclass(frozen=True)
class Primitive:
    """`value` takes the NumPy module and then the arguments, so that reading a spec need not import it.

    sympy differentiates `formula`, in the arguments a and b; by default it is `name(a)`. `slopes` gives the
    derivatives instead, where sympy has none or its own would be NaN in saturation.
    """

    value: Callable[..., Any]
    cost: Cost = Cost.CHEAP
    arity: int = 1
    formula: str = ""
    slopes: tuple[str, ...] = ()
    by_name: bool = True  # a spec may call it
    has_pole: bool = False  # it is infinite or NaN for some small arguments
    overflows: bool = False  # it is infinite for some large ones
    needs_guards: bool = False  # with it, an exact zero can meet a slope that is not finite


def _operator(value: Callable[..., Any], arity: int, formula: str = "") -> Primitive:
    return Primitive(value, arity=arity, formula=formula, by_name=False)


def _select(compare: str) -> Primitive:
    """x where the comparison of a with b holds, and otherwise y."""
    return Primitive(
        lambda np, a, b, x, y: np.where(getattr(np, compare)(a, b), x, y),
        arity=4,
        by_name=False,
        needs_guards=True,
    )


PRIMITIVES: Mapping[str, Primitive] = {
    "tanh": Primitive(lambda np, a: np.tanh(a), Cost.TRANSCENDENTAL),
    "sigmoid": Primitive(
        lambda np, a: np.exp(np.minimum(a, 0)) / (1 + np.exp(-abs(a))),
        Cost.TRANSCENDENTAL,
        slopes=("sigmoid(a) * (1 - sigmoid(a))",),
    ),
    "softplus": Primitive(lambda np, a: np.logaddexp(0, a), Cost.TRANSCENDENTAL, slopes=("sigmoid(a)",)),
    "exp": Primitive(lambda np, a: np.exp(a), Cost.TRANSCENDENTAL, overflows=True),
    "log": Primitive(lambda np, a: np.log(a), Cost.TRANSCENDENTAL, has_pole=True),
    "sin": Primitive(lambda np, a: np.sin(a), Cost.TRANSCENDENTAL),
    "cos": Primitive(lambda np, a: np.cos(a), Cost.TRANSCENDENTAL),
    "atan": Primitive(lambda np, a: np.arctan(a), Cost.TRANSCENDENTAL),
    "pow": Primitive(
        lambda np, a, b: np.power(a, b),
        Cost.TRANSCENDENTAL,
        arity=2,
        slopes=("guard(pow(a, b - 1), b)", "guard(log(a), pow(a, b))"),
        by_name=False,
        has_pole=True,
        needs_guards=True,
    ),
    "sqrt": Primitive(lambda np, a: np.sqrt(a), Cost.SLOW, has_pole=True, needs_guards=True),
    "div": Primitive(lambda np, a, b: a / b, Cost.SLOW, 2, "a / b", by_name=False, has_pole=True),
    "abs": Primitive(lambda np, a: abs(a)),
    "sign": Primitive(lambda np, a: np.sign(a), slopes=("0",)),
    # These pass NaN on, and at a tie have the slope of their second argument.
    "min": Primitive(lambda np, a, b: np.minimum(a, b), arity=2, needs_guards=True),
    "max": Primitive(lambda np, a, b: np.maximum(a, b), arity=2, needs_guards=True),
    "if_lt": _select("less"),
    "if_le": _select("less_equal"),
    "if_eq": _select("equal"),
    "neg": _operator(lambda np, a: -a, 1, "-a"),
    "add": _operator(lambda np, a, b: a + b, 2, "a + b"),
    "sub": _operator(lambda np, a, b: a - b, 2, "a - b"),
    "mul": _operator(lambda np, a, b: a * b, 2, "a * b"),
}

# The primitives, and those that only the compiler writes.
FUNCTIONS: Mapping[str, Primitive] = {
    **PRIMITIVES,
    "half_square": _operator(lambda np, a: 0.5 * a * a, 1, "a**2 / 2"),
    # c * x, and zero where x is zero whatever c is.
    "guard": _operator(lambda np, c, x: np.where(x == 0, 0, c * x), 2),
    "fma": _operator(lambda np, a, b, c: a * b + c, 3),
    "fnma": _operator(lambda np, a, b, c: c - a * b, 3),
    "fms": _operator(lambda np, a, b, c: a * b - c, 3),
}
