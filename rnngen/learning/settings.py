"""Checks a learner's options, and expands them to a value for every weight."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnngen.codegen.learner.variant import LearnerVariant
from rnngen.errors import DataError, OptionError
from rnngen.learning.defaults import ONLINE
from rnngen.runtime.arrays import Array, reals
from rnngen.runtime.weights import free_weights, per_parameter
from rnngen.spec.model import Parameter, Spec
from rnngen.system import FLOAT64

# Process noise above this share of the first variance outweighs the rounding of a float64 covariance.
_LEAST_DENSE_NOISE = 1e-12
_MOST_SECOND_ORDER = 32
_MOST_NUMBERS = 1 << 28


@dataclass(frozen=True)
class Settings:
    """`options` are as `online` takes them, but each of those that go by weight is a flat vector."""

    method: str
    options: Mapping[str, Any]

    def plan(self, spec: Spec, dtype: str) -> LearnerVariant:
        options, free = self.options, free_weights(spec)
        if self.method == "rtrl":
            learns = zip(spec.parameters, per_parameter(spec, options["second_order"] * free), strict=True)
            return LearnerVariant(
                dtype, "rtrl", "", options["adapt"] or "", tuple(p.name for p, x in learns if x.any())
            )
        p, q = options["p"][free], options["q"][free]
        if not q.any():
            return LearnerVariant(dtype, "ekf", "factored")
        dense = not options["factored"] and (q >= _LEAST_DENSE_NOISE * p).all()
        return LearnerVariant(dtype, "ekf", "dense" if dense else "noisy")


def resolve_settings(spec: Spec, dtype: np.dtype[Any], method: str, given: Mapping[str, Any]) -> Settings:
    if not isinstance(method, str) or method not in ONLINE:
        raise OptionError(f"method must be 'rtrl' or 'ekf', not {method!r}")
    defaults = ONLINE[method]
    for name in given.keys() - defaults.keys():
        raise OptionError(f"{method} has no option {name}; it has {', '.join(defaults)}")
    _check_size(spec, method)
    options = {**defaults, **given}
    for name in ("rate", "rho", "second_order", "p", "q"):
        if name in options:
            options[name] = _checked(_flat_option(spec, name, options[name], defaults[name]), name, dtype)
    if method == "ekf":
        options["r"] = _checked(_filled(options["r"], (spec.n_outputs,), "r"), "r", dtype, positive=True)
        options["factored"] = bool(options["factored"])
    else:
        _resolve_rtrl(spec, options, given)
    return Settings(method, options)


def _resolve_rtrl(spec: Spec, options: dict[str, Any], given: Mapping[str, Any]) -> None:
    if options["adapt"] is None and options["rho"].any():
        options["adapt"] = "shared"
    if options["adapt"] not in (None, "shared", "each"):
        raise OptionError(f"adapt must be 'shared' or 'each', not {options['adapt']!r}")
    if options["adapt"] and "rho" not in given:
        raise OptionError("adapt needs rho, the rate at which the rates learn")
    rates = given.get("rate")
    if isinstance(rates, Mapping) and "*" in rates and np.isscalar(given.get("rho")):
        # A parameter that is singled out for a rate of its own keeps it.
        options["rho"] *= _flat_option(spec, "rate", dict.fromkeys(rates, 0) | {"*": 1}, 1)
    options["rho"] *= options["rate"] > 0
    low, high = options["rate_range"] = _filled(options["rate_range"], (2,), "rate_range")
    if not 0 <= low <= 1 <= high < np.inf:
        raise OptionError(
            "rate_range must be two multiples of the first rate, around 1, such as (0.001, 100)"
        )
    parts = per_parameter(spec, options["second_order"])
    if sum(len(part) for part in parts if part.any()) > _MOST_SECOND_ORDER:
        raise OptionError(f"second_order is for gains and the like: {_MOST_SECOND_ORDER} weights at most")


def _check_size(spec: Spec, method: str) -> None:
    free = spec.n_free
    if not free:
        raise OptionError(f"{spec.name} has no free weight, so there is nothing to learn")
    moving = spec.n_undelayed_state - sum(m.n_state for m in spec.memories if m.label in spec.inputs)
    if (needed := free * moving + (method == "ekf") * free**2 // 2) > _MOST_NUMBERS:
        raise OptionError(
            f"{method} on {free} free weights and {moving} states would keep {needed:.1e} numbers, "
            f"past the limit of {_MOST_NUMBERS:.1e}. Use a smaller network, or fix some parameters."
        )


def parameters_named(spec: Spec, name: str, option: str) -> list[Parameter]:
    """The parameter of this name, or the members of this family."""
    found = [p for p in spec.parameters if name in (p.name, p.name.partition("[")[0])]
    if not found:
        names = ", ".join(p.name for p in spec.parameters)
        raise OptionError(f"{option} names {name!r}, but the parameters of {spec.name} are {names}")
    return found


def _flat_option(spec: Spec, option: str, value: object, default: float) -> Array:
    if not isinstance(value, Mapping):
        return _filled(value, (spec.n_weights,), option)
    chosen = {p.name: value.get("*", default) for p in spec.parameters}
    # A member's own entry goes after its family's.
    for name in sorted(value.keys() - {"*"}, key=lambda name: len(str(name))):
        chosen |= {p.name: value[name] for p in parameters_named(spec, name, option)}
    return np.concatenate(
        [_filled(chosen[p.name], p.shape, f"{option} of {p.name}") for p in spec.parameters]
    )


def _filled(value: object, shape: tuple[int, ...], name: str) -> Array:
    try:
        array = reals(value, FLOAT64, name)
    except DataError as error:
        raise OptionError(f"{name} must be a number or an array of numbers, not {value!r}") from error
    if array.shape not in ((), shape):
        raise OptionError(f"{name} must be one number or have shape {shape}, not {array.shape}")
    return np.broadcast_to(array, shape).flatten()


def _checked(values: Array, name: str, dtype: np.dtype[Any], positive: bool = False) -> Array:
    limits = np.finfo(dtype)
    wrong = ~((values >= (limits.tiny if positive else 0)) & (values <= limits.max))
    if wrong.any():
        rule = "above zero" if positive else "zero or more"
        raise OptionError(f"{name} must be {rule} and finite in {dtype}, not {values[wrong][0]}")
    return values
