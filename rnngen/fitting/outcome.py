"""What training leaves, whichever way it went."""

from dataclasses import dataclass, field

import numpy as np

from rnngen.fitting.loss import Loss
from rnngen.fitting.setting import Setting
from rnngen.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Outcome:
    loss: Loss  # the free run of the plain network, on the records as the setting has them but with no rest
    x: Array
    setting: Setting
    stage: int  # the last that was trained
    method: str = "lm"
    reason: str = "converged"
    l2: float = 0.0
    history: Array = field(default_factory=lambda: np.empty((0, 2)))  # the training and the validation error
    held_squares: Array | None = None  # for each output: the weighted sum of squared errors, and of weights
    standard_errors: Array | None = None
    starts: int = 1
    search: tuple[tuple[dict[str, int], float], ...] = ()
    warnings: tuple[str, ...] = ()
    dispute: float = 0.0  # how far the best starts differ on new input, as a share of the output's spread
    cut_short: bool = False  # it ended before any start had reached the later stages
