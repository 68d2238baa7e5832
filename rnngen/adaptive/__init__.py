"""Online learning: learners that update their weights at every sample."""

from rnngen.adaptive.learner import DivergenceError, Learner, online

__all__ = ["DivergenceError", "Learner", "online"]
