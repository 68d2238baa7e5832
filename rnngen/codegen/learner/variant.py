"""What decides a learner's C besides its spec, and where its weights stand. Light to import."""

from __future__ import annotations

from dataclasses import dataclass

from rnngen.codegen.target import padded
from rnngen.spec.model import Spec

# The covariance is a triangle, stored in groups of this many columns of one height.
GROUP = 4
# The covariance is halved when a variance passes twice its first value, plus this many times its q.
WINDUP_SAMPLES = 10_000


@dataclass(frozen=True)
class LearnerVariant:
    """`covariance` is "factored" (U-D), "noisy" (U-D with process noise) or "dense" (float64, with noise).

    "staggered" is "noisy" with the weights taking turns: at each sample, one gets a whole round's noise.
    """

    dtype: str
    method: str  # "rtrl" or "ekf"
    covariance: str = ""
    adaptation: str = ""  # of the rates: "", "shared" or "each"
    second_order: tuple[str, ...] = ()  # parameters that learn through the previous update


def weight_offsets(spec: Spec) -> dict[str, int]:
    """A learner's `w` has the free parameters, padding, then the fixed ones."""
    offsets, ends = {}, {False: 0, True: padded(spec.n_free)}
    for parameter in spec.parameters:
        offsets[parameter.name] = ends[parameter.fixed]
        ends[parameter.fixed] += parameter.size
    return offsets


def column_heights(columns: int, lanes: int) -> list[int]:
    """The elements that each column of the covariance's triangle takes."""
    return [padded(padded(j + 1, GROUP), lanes) for j in range(padded(columns, GROUP))]
