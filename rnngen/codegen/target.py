"""What the code is made for: one description serves the kernels, the learners and the exports."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

# The most lanes that a vector can have. Arrays are padded to it, so that their sizes suit every processor.
MOST_LANES = 16


class Lanes(Enum):
    """What neighbouring lanes of a vector hold."""

    UNITS = auto()  # neighbouring elements of a signal
    SEQUENCES = auto()  # one element of several sequences, or of one sequence at several times
    WEIGHTS = auto()  # one element's derivatives by several weights


class Weights(Enum):
    """Where the weights live, and so when an expression of them is computed."""

    PREPARED = auto()  # an argument: computed and packed once for each call
    CONSTANT = auto()  # compiled in: computed and packed by the compiler
    LIVE = auto()  # a learner's, which change at every step: computed then, and never packed


class Past(Enum):
    """How earlier steps are kept."""

    TAPE = auto()  # a row for each step of a block, which later sweeps read too
    RING = auto()  # the newest value replaces the oldest, so nothing moves
    SHIFT = auto()  # the flat state, in which each value moves up as it ages


@dataclass(frozen=True)
class CodeTarget:
    dtype: str
    lanes: Lanes
    weights: Weights
    past: Past

    @property
    def wide(self) -> bool:
        """Whether each element of a signal takes a whole vector."""
        return self.lanes is not Lanes.UNITS

    @property
    def itemsize(self) -> int:
        return 8 if self.dtype == "float64" else 4

    @property
    def most_lanes(self) -> int:
        return MOST_LANES * 4 // self.itemsize

    def is_short(self, size: int) -> bool:
        """Whether a signal has few enough vectors to live in registers."""
        return size <= {Lanes.UNITS: 128 // self.itemsize, Lanes.SEQUENCES: 4, Lanes.WEIGHTS: 16}[self.lanes]

    def would_stall(self, size: int) -> bool:
        """Whether to cut and join a new signal in registers. A longer one is stored in time."""
        return not self.wide and size * self.itemsize <= 256


def padded(count: int, multiple: int = MOST_LANES) -> int:
    return -(-count // multiple) * multiple
