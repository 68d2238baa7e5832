"""The generated C learner, with its struct's arrays as NumPy views."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rnngen.codegen.learner.variant import LearnerVariant, column_heights, weight_offsets
from rnngen.codegen.target import padded
from rnngen.learning.settings import Settings
from rnngen.runtime.arrays import Array, memory_for
from rnngen.runtime.cache import PREFIX, Library
from rnngen.runtime.kernels import library_of
from rnngen.runtime.network import Network
from rnngen.runtime.weights import free_weights, per_parameter, per_weight
from rnngen.spec.model import Spec

if TYPE_CHECKING:
    from rnngen.codegen.variant import Source

_CACHE_LINE = 64


class NativeLearner:
    """`fields` are views of the struct in templates/learner/memory.h.j2, by name."""

    @memory_for("the learner")
    def __init__(self, net: Network, w: Array, settings: Settings) -> None:
        spec = net.spec
        self.plan = settings.plan(spec, net.dtype.name)
        self.library = _library(spec, self.plan)
        ffi: Any = self.library.ffi
        struct = ffi.typeof("net_learner")
        self._bytes = np.zeros(ffi.sizeof(struct) + _CACHE_LINE, np.uint8)
        self.pointer = ffi.cast("net_learner *", padded(self._bytes.ctypes.data, _CACHE_LINE))
        start = -self._bytes.ctypes.data % _CACHE_LINE
        self.fields: dict[str, Array] = {
            name: np.frombuffer(
                self._bytes, field.type.item.cname[0], field.type.length, start + field.offset
            )
            for name, field in struct.fields
        }
        offsets = weight_offsets(spec)
        self.places = np.concatenate([offsets[p.name] + np.arange(p.size) for p in spec.parameters])
        self.free = free_weights(spec)
        self.count = spec.n_free
        self.fields["w"][self.places] = w
        self._first = first_values(spec, settings, self.plan, self.free)
        self.restart()

    def restart(self) -> None:
        with np.errstate(over="ignore"):
            for name in self._first.keys() & self.fields.keys():
                self.fields[name][: len(self._first[name])] = self._first[name]
        p = self._first.get("p", np.empty(0)).astype(self.plan.dtype)
        self.library.functions.net_restart(self.pointer, p.tobytes())

    @memory_for("a copy of the learner")
    def snapshot(self) -> dict[str, Array]:
        """What learning has changed, besides the weights, in a form that no vector width affects."""
        return {name: self.fields[name][places] for name, places in self._changing().items()}

    def restore(self, snapshot: Mapping[str, Array]) -> None:
        for name, places in self._changing().items():
            if snapshot[name].shape != places.shape:
                raise ValueError(f"{name} has shape {snapshot[name].shape}, not {places.shape}")
            self.fields[name][places] = snapshot[name]

    def covariance(self) -> Array:
        """Among the free weights, in float64."""
        name = "half" if "half" in self.fields else "factor"
        stored, places = self._triangle(name)
        matrix = np.zeros(stored.shape)
        matrix[stored] = self.fields[name][places]
        if name == "factor":
            matrix = (matrix * self.fields["d"][: self.count]) @ matrix.T / 2
        else:
            pending = self.fields["pending"][: self.count]
            matrix -= np.outer(pending, pending / 2)
        return matrix + matrix.T

    def _changing(self) -> dict[str, Array]:
        fields, columns = self.fields, np.arange(self.count)
        lanes, moving = self.library.functions.net_lanes(), self.library.functions.net_moving()
        places: dict[str, Array] = {
            name: columns for name in ("rate", "previous", "d", "pending") if name in fields
        }
        places |= {name: np.arange(len(fields[name])) for name in ("state", "echo") if name in fields}
        places |= {name: self._triangle(name)[1] for name in ("half", "factor") if name in fields}
        if moving:
            places["slopes"] = (
                np.arange(moving)[:, None] * lanes + columns // lanes * lanes * moving + columns % lanes
            )
        return places

    def _triangle(self, name: str) -> tuple[Array, Array]:
        """Which elements of a square matrix are stored, and where."""
        count = self.count
        heights = column_heights(count, 1 if name == "half" else self.library.functions.net_lanes())
        starts = np.cumsum([0, *heights])[:count]
        stored = np.arange(count)[:, None] < column_heights(count, 1)[:count]
        rows, columns = np.nonzero(stored)
        return stored, starts[columns] + rows


def first_values(spec: Spec, settings: Settings, plan: LearnerVariant, free: Array) -> dict[str, Array]:
    options = settings.options
    values = {name: per_weight(spec, name)[free] for name in ("lower", "upper")}
    if plan.method == "ekf":
        return values | {"p": options["p"][free], "q": options["q"][free], "r": options["r"]}
    rate, rho, (low, high) = options["rate"][free], options["rho"][free], options["rate_range"]
    thetas = zip(spec.parameters, per_parameter(spec, options["second_order"]), strict=True)
    return values | {
        "rate": rate,
        "least_rate": low * rate,
        "most_rate": high * rate,
        # A shared rate takes one root when it sums the gradients, and one when it moves.
        "rho": np.sqrt(rho) if plan.adaptation == "shared" else rho,
        "theta": np.concatenate([[], *(theta for p, theta in thetas if p.name in plan.second_order)]),
    }


def _library(spec: Spec, plan: LearnerVariant) -> Library:
    def make_source() -> Source:
        from rnngen.codegen.learner.source import generate

        return generate(spec, plan, PREFIX)

    return library_of(spec, plan, make_source)
