"""Online learning: learners that update their weights at every sample."""

from rnngen.adaptive.equivalence import Referent, referent
from rnngen.adaptive.learner import DivergenceError, Learner, online

__all__ = ["DivergenceError", "Learner", "Referent", "online", "referent"]
