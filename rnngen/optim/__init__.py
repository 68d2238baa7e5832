"""Optimisers. They take an objective and a flat vector, and give the best point found."""

from rnngen.optim.driver import METHODS, minimize
from rnngen.optim.objective import Objective
from rnngen.optim.penalty import Penalized
from rnngen.optim.problem import Evaluations
from rnngen.optim.run import Progress, Reason, Result

__all__ = ["METHODS", "Evaluations", "Objective", "Penalized", "Progress", "Reason", "Result", "minimize"]
