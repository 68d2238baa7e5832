"""A spec's compiled kernels, each built when it is first asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rnngen.codegen.variant import Variant
from rnngen.runtime.arrays import Array
from rnngen.runtime.cache import PREFIX, Library, load_library
from rnngen.runtime.eager import EagerNetwork
from rnngen.runtime.padding import padded_lengths
from rnngen.runtime.pieces import FEWEST_STEPS, Pieces, cut_into_pieces
from rnngen.spec.horizon import horizon_of
from rnngen.spec.model import Spec
from rnngen.spec.targets import reads_targets

if TYPE_CHECKING:
    from rnngen.codegen.variant import Source

# Padding pays while the lanes do at most this much more work than the sequences hold.
_MOST_PADDED_WORK = 1.35
# Fewer steps would never repay the building of the batch's kernels.
_FEWEST_PADDED = 2000
# A tiny network leaves lanes empty, and a large one waits for its weights. Between, a batch gains too little.
_TINY_WEIGHTS, _LARGE_BYTES = 150, 64 << 10


def library_of(spec: Spec, choice: object, make_source: Callable[[], Source]) -> Library:
    """The repr of `choice` must say all that decides the source besides the spec."""
    return load_library(repr((spec.source, dict(spec.sizes), spec.sample_time, choice)), make_source)


class Kernels:
    def __init__(self, spec: Spec, dtype: np.dtype[Any]) -> None:
        self.spec = spec
        self.dtype = dtype
        self._libraries: dict[tuple[object, ...], Library] = {}
        self._eager: dict[bool, EagerNetwork] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernels, (self.spec, self.dtype)

    def library(self, kernels: tuple[str, ...], **choices: bool) -> Library:
        """`choices` are those of a `Variant`."""
        if (key := (kernels, *choices.items())) not in self._libraries:
            self._libraries[key] = self._load(Variant(self.dtype.name, kernels, **choices))
        return self._libraries[key]

    def _load(self, variant: Variant) -> Library:
        spec = self.spec

        def make_source() -> Source:
            # sympy and Jinja are slow to import, and a cached library needs neither.
            from rnngen.codegen.kernels.source import generate

            return generate(spec, variant, PREFIX)

        return library_of(spec, variant, make_source)

    def eager(self, free_run: bool = True) -> EagerNetwork:
        if free_run not in self._eager:
            self._eager[free_run] = EagerNetwork(self.spec, free_run)
        return self._eager[free_run]

    def is_complete(self, targets: Array | None) -> bool:
        """Whether the spec reads targets and none is missing. Other specs have one kernel for both cases."""
        return self._reads_targets and targets is not None and not np.isnan(targets).any()

    def pieces(self, steps: int, complete: bool) -> Pieces | None:
        """How to run one sequence as a batch, if that is exact and pays."""
        horizon = self._horizons[complete] if steps >= FEWEST_STEPS else None
        return None if horizon is None else cut_into_pieces(steps, horizon)

    @cached_property
    def _reads_targets(self) -> bool:
        return reads_targets(self.spec)

    @cached_property
    def _horizons(self) -> list[int | None]:
        return [horizon_of(self.spec, complete) for complete in (False, True)]

    def suits_batch(self, lengths: Sequence[int]) -> bool:
        """Whether the sequences fill a vector's lanes well enough, padded if their lengths differ."""
        if len(lengths) < (4 if self.dtype.itemsize == 8 else 6):
            return False
        if min(lengths) == max(lengths):
            return True
        weights = self.spec.n_weights
        if weights > _TINY_WEIGHTS and weights * self.dtype.itemsize < _LARGE_BYTES:
            return False
        lanes, steps = 32 // self.dtype.itemsize, sum(lengths)
        return (
            steps >= _FEWEST_PADDED
            and lanes * sum(padded_lengths(lengths, lanes)) <= _MOST_PADDED_WORK * steps
        )

    def nanoseconds_per_step(self, batch: bool) -> float:
        """A low guess at a simulation's cost, enough to decide whether threads pay."""
        spec = self.spec
        return (spec.n_weights / 30 + spec.n_state / 2 + (2 if batch else 15)) * self.dtype.itemsize / 8
