"""Finds how far into the past a spec's outputs and loss can see."""

from rnngen.spec.graph import Cycle, operands_of, topological_order
from rnngen.spec.model import Call, Expr, Name, Number, Spec, Taps, Target
from rnngen.spec.primitives import PRIMITIVES


def horizon_of(spec: Spec, complete: bool) -> int | None:
    """The steps after which the initial state is forgotten, without a trace; None if that may never be.

    `complete` promises that no output stands in for a target.
    """
    values = {equation.name: equation.value for equation in spec.equations}
    expressions = topological_order([*values.values(), *spec.losses.values()], operands_of)
    # A state that is not the true one could meet a pole, and a NaN is not forgotten.
    if any(map(_has_pole, expressions)):
        return None

    def needs(expr: Expr) -> tuple[Expr, ...]:
        if isinstance(expr, Name | Taps) or (isinstance(expr, Target) and not complete):
            return (values[expr.name],) if expr.name in values else ()
        return operands_of(expr)

    try:
        ordered = topological_order(expressions, needs)
    except Cycle:
        return None
    reach: dict[Expr, int] = {}
    for expr in ordered:
        lag = expr.last if isinstance(expr, Taps) else 0
        reach[expr] = lag + max((reach[other] for other in needs(expr)), default=0)
    return max(reach.values(), default=0)


def _has_pole(expr: Expr) -> bool:
    if not isinstance(expr, Call) or not PRIMITIVES[expr.function].has_pole:
        return False
    last = expr.operands[-1]
    return not (
        isinstance(last, Number) and (expr.function == "div" or (last.value > 0 and last.value % 1 == 0))
    )
