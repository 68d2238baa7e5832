"""Discretises the equations `der(x)` by the classical Runge-Kutta method (RK4).

Inputs, targets and delayed values are held over the sample.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from rnngen.spec.algebra import call, number
from rnngen.spec.deferred import DeferredExpr, Definition, SignalRef, apply
from rnngen.spec.graph import topological_order
from rnngen.spec.limits import Budget
from rnngen.spec.model import Expr
from rnngen.spec.scope import next_of, rate_of


def integrate(
    states: Sequence[str], definitions: Mapping[str, Definition], step: float, substeps: int, budget: Budget
) -> dict[str, Definition]:
    """The equations of the stages, which end in `x(k+1)`. Stage 1 is `definitions`, free of cycles."""
    dependent = _state_dependent(states, definitions)
    added: dict[str, Definition] = {}

    def at(name: str, stage: int) -> str:
        return name if stage == 1 else f"{name}(stage {stage})"

    for stage in range(2, 4 * substeps + 2):
        # Stages come in fours, and the first of each four starts a substep.
        start = (stage - 2) // 4 * 4 + 1
        final = stage == 4 * substeps + 1
        for state in states:
            if stage == start + 4:
                rates = [at(rate_of(state), start + offset) for offset in range(4)]
                build = partial(_combine, step)
                text = "{} + {:g} / 6 * ({} + 2 * ({} + {}) + {})".format(at(state, start), step, *rates)
            else:
                rates = [at(rate_of(state), stage - 1)]
                length = step if stage == start + 3 else step / 2
                build = partial(_advance, length)
                text = f"{at(state, start)} + {length:g} * {rates[0]}"
            expression = DeferredExpr(apply(build, *map(SignalRef, (at(state, start), *rates))))
            location = definitions[rate_of(state)].location
            added[next_of(state) if final else at(state, stage)] = Definition(
                expression, text, location, state
            )
        if not final:
            renamed = {name: at(name, stage) for name in (*states, *dependent)}
            added |= {renamed[name]: replace(definitions[name], renamed=renamed) for name in dependent}
        with definitions[rate_of(states[0])].location:
            budget.spend(4 * len(states) + len(dependent))
    return added


def _advance(length: float, state: Expr, rate: Expr) -> Expr:
    return call("add", state, call("mul", number(length), rate))


def _combine(step: float, state: Expr, first: Expr, second: Expr, third: Expr, fourth: Expr) -> Expr:
    middle = call("mul", number(2), call("add", second, third))
    return _advance(step / 6, state, call("add", call("add", first, middle), fourth))


def _state_dependent(states: Sequence[str], definitions: Mapping[str, Definition]) -> list[str]:
    """The rates, and the equations on the way to them that change with the states."""
    changing, rates = set(states), dict.fromkeys(map(rate_of, states))
    upcoming = set(map(next_of, states))

    def needs(name: str) -> list[str]:
        return definitions[name].needs() if name in definitions and not name.startswith("target(") else []

    dependent = []
    for name in topological_order(rates, needs):
        if upcoming.intersection(needs(name)):
            raise definitions[name].location.error("a rate cannot depend on the next state, a future value.")
        if name in rates or changing.intersection(needs(name)):
            for read in definitions[name].expression.references:
                if read.name in changing and read.first == 0 < read.last:
                    raise definitions[name].location.error(
                        f"taps from delay 0 would hold '{read.name}' still while it is integrated. "
                        f"Write {read.name} and taps({read.name}, 1, {read.last}) apart."
                    )
            changing.add(name)
            dependent.append(name)
    return dependent
