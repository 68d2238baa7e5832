"""The record that `fit` leaves in a model."""

from dataclasses import dataclass, field

import numpy as np

from rnngen.runtime.arrays import Array


@dataclass(frozen=True)
class SetAside:
    """A sample that training did not believe. An input was bridged by a line, and an output left out."""

    record: int  # among the training records, from 0
    sample: int  # in that record, from 0
    column: str  # an input's or an output's name
    value: float  # in physical units


@dataclass(frozen=True, eq=False)
class Training:
    """How a model was trained.

    The histories have an entry for each iteration of the winning start, through all its stages. Each is
    sqrt(2 E / targets) for the loss E in the network's own units: for the default loss, the scaled RMSE.
    `validation_history` is NaN where there was no validation.
    """

    method: str
    reason: str
    seed: int = 0
    seconds: float = 0.0
    starts: int = 1
    l2: float = 0.0
    l1: float = 0.0
    history: Array = field(default_factory=lambda: np.empty(0), repr=False)
    validation_history: Array = field(default_factory=lambda: np.empty(0), repr=False)
    rmse: Array | None = None  # for each output, in physical units, over all the records
    validation_rmse: Array | None = None  # the same over the samples held out, before they were trained on
    standard_errors: Array | None = field(default=None, repr=False)  # for each weight; infinite if unknown
    warnings: tuple[str, ...] = ()
    # For each combination of sizes tried: those sizes, and the validation error as in the histories.
    search: tuple[tuple[dict[str, int], float], ...] = ()
    criterion: str = "free run"  # whose errors were minimised: "free run" or "innovations"
    findings: tuple[str, ...] = ()  # plain sentences on what was chosen from the data
    set_aside: tuple[SetAside, ...] = field(default=(), repr=False)

    @property
    def iterations(self) -> int:
        return len(self.history)
