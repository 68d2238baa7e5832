"""Scores a model on measurements beside two linear ones, as text or as one HTML page."""

from rnngen.report.assessment import Assessment, assess
from rnngen.report.scores import Comparison, Scores

__all__ = ["Assessment", "Comparison", "Scores", "assess"]
