"""Minimisers for any differentiable function of a flat vector, with bounds and fixed entries."""

from rnngen.optim.driver import METHODS, minimize
from rnngen.optim.objective import Differentiable, Sketch
from rnngen.optim.penalty import Penalized
from rnngen.optim.problem import Evaluations
from rnngen.optim.run import Progress, Reason, Result

__all__ = [
    "METHODS", "Differentiable", "Evaluations", "Penalized", "Progress", "Reason", "Result", "Sketch",
    "minimize",
]  # fmt: skip
