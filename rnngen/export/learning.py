"""The settings and first values of an exported learner."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from rnngen.codegen.learner.source import learner_context
from rnngen.codegen.learner.variant import LearnerVariant, weight_offsets
from rnngen.codegen.weights import constant_array
from rnngen.learning.defaults import staggers
from rnngen.learning.native import first_values
from rnngen.learning.settings import Settings, resolve_settings
from rnngen.learning.tuning import trained_options
from rnngen.runtime.arrays import Array
from rnngen.runtime.weights import free_weights
from rnngen.spec.model import Spec
from rnngen.system import System


class _Staggered(Settings):
    """A filter whose weights take turns to get their process noise."""

    def plan(self, spec: Spec, dtype: str) -> LearnerVariant:
        return LearnerVariant(dtype, "ekf", "staggered")


class Learning:
    """`u` holds typical inputs in the network's units, if they are known."""

    def __init__(
        self, model: System, dtype: str, method: str, options: Mapping[str, Any], u: Array | None
    ) -> None:
        spec, given = model.spec, dict(options)
        staggered = method == "ekf" and given.pop("staggered", staggers(dtype, given))
        chosen = trained_options(model, method, given, u)
        self.free = free_weights(spec)
        self.settings = resolve_settings(spec, np.dtype(dtype), method, chosen)
        if staggered and self.settings.options["q"][self.free].any():
            self.settings, chosen = _Staggered(method, self.settings.options), chosen | {"staggered": True}
        self.description = ", ".join([f"it learns by {method}", *map(_setting, chosen, chosen.values())])
        plan = self.settings.plan(spec, dtype)
        self.context = learner_context(spec, plan)
        self.bytes = sum((8 if kind == "double" else 4) * size for kind, _, size in self.context["members"])

        values = first_values(spec, self.settings, plan, self.free)
        # Some compilers take no infinity as a constant.
        largest = np.finfo(dtype).max
        values |= {side: np.clip(values[side], -largest, largest) for side in ("lower", "upper")}
        fields = [name for name in values if name in self.context["kept"]]
        # Each field of the struct, with how many elements to set. A setting that all share is stored once.
        self.counts = {name: len(values[name]) for name in fields}
        self.settings_tables = {
            name: constant_array(
                f"first_{name}", values[name][: 1 if len({*values[name]}) == 1 else None], dtype
            )
            for name in fields
        }
        self.tables = [constant_array("first_weights", model.w, dtype), *self.settings_tables.values()]
        self.tables += [constant_array("first_variances", values["p"], dtype)] if method == "ekf" else []
        offsets = weight_offsets(spec)
        self.spans = [(offsets[p.name], p.size) for p in spec.parameters if p.size]


def _setting(option: str, value: object) -> str:
    if isinstance(value, bool | np.bool_ | str | None):
        return f"{option} = {value}"
    return f"{option} = {float(value):g}" if isinstance(value, Real) else f"{option} = several values"
