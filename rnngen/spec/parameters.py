"""Reads each parameter's shape, initial values and bounds from [parameters]."""

import math
from itertools import chain, islice, repeat
from typing import Any

from rnngen.spec import algebra, limits
from rnngen.spec.declarations import Entry, entries
from rnngen.spec.document import Document
from rnngen.spec.expand import Expander
from rnngen.spec.mistakes import Mistake, describe, require_known
from rnngen.spec.model import Name, Number, Parameter, Shape

_DEFAULT_SPREAD = 0.2
_NAMED_INITS = {
    "zeros": "0",
    "ones": "1",
    **dict.fromkeys(("eye", "identity", "orthogonal"), "{ identity = 1 }"),
    **dict.fromkeys(("uniform", "normal", "random", "xavier", "glorot"), '{ uniform = "1/sqrt(nh)" }'),
}


def read_parameters(document: Document, expander: Expander) -> tuple[Parameter, ...]:
    shaped, weights = [], 0
    for entry in entries(document, "parameters", expander):
        with entry.location:
            options = entry.value if isinstance(entry.value, dict) else {"shape": entry.value}
            require_known(options, ("shape", "init", "min", "max", "fixed", "stage"))
            shape = _shape(options.get("shape", _shape_of(options.get("init"))), entry, expander)
            weights = limits.within(weights + math.prod(shape), limits.WEIGHTS, "the number of weights")
            expander.scope.declare(entry.name, entry.location)
            shaped.append((entry, shape, options))
    parameters = []
    for entry, shape, options in shaped:
        with entry.location:
            parameters.append(_parameter(entry, shape, options, expander))
    for parameter in parameters:
        value = Name(parameter.shape, parameter.name) if parameter.size else Number(parameter.shape, 0.0)
        expander.scope.values[parameter.name] = value
    return tuple(parameters)


def _shape_of(init: Any) -> list[int] | None:
    """The shape that a number, a list or a list of rows implies."""
    if isinstance(init, list):
        return [len(init), *(len(row) for row in init[:1] if isinstance(row, list))]
    return None if init is None or isinstance(init, dict) else []


def _shape(lengths: Any, entry: Entry, expander: Expander) -> Shape:
    if not isinstance(lengths, list) or len(lengths) > 2:
        raise Mistake(
            'a parameter needs a shape in brackets: [], ["nh"] or ["nh", "nu"]. '
            "With a starting value, write { shape = [], init = 0.5 }."
        )
    return algebra.checked(tuple(expander.count(length, entry.bound, "a size") for length in lengths))


def _parameter(entry: Entry, shape: Shape, options: dict[str, Any], expander: Expander) -> Parameter:
    def bound(key: str, default: float) -> float:
        value = options.get(key, default)
        return default if value == default else expander.real(value, entry.bound, key)

    lower, upper = bound("min", -math.inf), bound("max", math.inf)
    if lower > upper:
        raise Mistake(f"min ({lower:g}) is above max ({upper:g}). Swap them.")
    fixed = options.get("fixed", False)
    if not isinstance(fixed, bool):
        raise Mistake("fixed is true or false, without quotes.")
    stage = limits.within(
        expander.count(options.get("stage", 0), entry.bound, "stage"), limits.STAGE, "stage"
    )
    if "init" in options:
        center, spread = _initial(options["init"], shape, entry, expander)
        if ("min" in options and min(center) < lower) or ("max" in options and max(center) > upper):
            raise Mistake(f"init lies outside min and max, {lower:g} to {upper:g}.")
    else:
        center, spread = _default_initial(lower, upper)
    return Parameter(entry.name, shape, center, spread, lower, upper, fixed, stage)


def _default_initial(lower: float, upper: float) -> tuple[tuple[float, ...], float]:
    """The default range, moved inside the bounds so that elements do not all start on one of them."""
    spread = min(_DEFAULT_SPREAD, upper / 2 - lower / 2)
    return (min(max(0.0, lower + spread), upper - spread),), spread


def _initial(init: Any, shape: Shape, entry: Entry, expander: Expander) -> tuple[tuple[float, ...], float]:
    form = init if isinstance(init, dict) else {"center": init}
    if "normal" in form:
        raise Mistake(
            'initial values are uniform. For a standard deviation s, write uniform = "sqrt(3) * s".'
        )
    require_known(form, ("center", "identity", "uniform"))
    if isinstance(form.get("uniform"), list):
        return _between(form, entry, expander)
    word = init.partition("(")[0] if isinstance(init, str) else ""
    if word in _NAMED_INITS and word not in expander.scope.locations:
        raise Mistake(f"init takes numbers. Write init = {_NAMED_INITS[word]}.")
    spread = expander.real(form.get("uniform", 0), entry.bound, "uniform")
    if spread < 0:
        raise Mistake("uniform is half the width of a range, and cannot be negative.")
    if "identity" in form:
        if "center" in form or len(shape) != 2:
            raise Mistake("identity is for a matrix, and takes the place of center.")
        scale = expander.real(form["identity"], entry.bound, "identity")
        # Built in one piece, since it may have millions of elements.
        diagonal = chain.from_iterable(repeat((scale, *repeat(0.0, shape[1])), min(shape)))
        return tuple(islice(chain(diagonal, repeat(0.0)), math.prod(shape) or 1)), spread
    center = form.get("center", 0)
    items = _flattened(center, shape) if isinstance(center, list) else [center]
    return tuple(expander.real(item, entry.bound, "init") for item in items) or (0.0,), spread


def _between(form: dict[str, Any], entry: Entry, expander: Expander) -> tuple[tuple[float, ...], float]:
    ends = [expander.real(end, entry.bound, "uniform") for end in form["uniform"]]
    if len(form) > 1 or len(ends) != 2 or ends[0] > ends[1]:
        raise Mistake("a range is uniform = [low, high], with no center or identity.")
    return (ends[0] / 2 + ends[1] / 2,), ends[1] / 2 - ends[0] / 2


def _flattened(items: list[Any], shape: Shape) -> list[Any]:
    if len(shape) == 2 and len(items) == shape[0] and all(isinstance(row, list) for row in items):
        if all(len(row) == shape[1] for row in items):
            return [item for row in items for item in row]
    elif len(items) == math.prod(shape) and not any(isinstance(item, list) for item in items):
        return items
    raise Mistake(f"shape mismatch: init does not fill {describe(shape)}. Give one number, or every element.")
