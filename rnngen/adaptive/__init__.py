"""Online learning: learners that update their weights at every sample."""

from rnngen.learning.equivalence import Referent, referent
from rnngen.learning.learner import DivergenceError, Learner, online
from rnngen.adaptive.tracker import Tracker, adapt

__all__ = ["DivergenceError", "Learner", "Referent", "Tracker", "adapt", "online", "referent"]
