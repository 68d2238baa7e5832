"""Takes a spec and a dtype; gives its compiled kernels, each built when first asked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rnngen.codegen.variant import Variant
from rnngen.runtime.cache import PREFIX, Library, load_library
from rnngen.spec.model import Spec

if TYPE_CHECKING:
    from rnngen.codegen.source import Source


class Kernels:
    def __init__(self, spec: Spec, dtype: np.dtype[Any]) -> None:
        self.spec = spec
        self.dtype = dtype

    def library(self, kernels: tuple[str, ...], batch: bool = False, train_state: bool = False) -> Library:
        spec, variant = self.spec, Variant(self.dtype.name, kernels, batch, train_state)

        def make_source() -> Source:
            # sympy and Jinja are slow to import, and a cached library needs neither.
            from rnngen.codegen.source import generate

            return generate(spec, variant, PREFIX)

        return load_library(repr((spec.source, dict(spec.sizes), spec.sample_time, variant)), make_source)

    def suits_batch(self, lengths: Sequence[int]) -> bool:
        """Whether enough sequences of one length fill a vector's lanes."""
        return len(lengths) >= (4 if self.dtype.itemsize == 8 else 6) and min(lengths) == max(lengths)

    def nanoseconds_per_step(self, batch: bool) -> float:
        """A low guess at a simulation's cost, enough to decide whether threads pay."""
        spec = self.spec
        return (spec.n_weights / 30 + spec.n_state / 2 + (2 if batch else 15)) * self.dtype.itemsize / 8
