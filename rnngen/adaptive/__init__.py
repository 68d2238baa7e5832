"""Tracking: online learning in physical units, with running scaling and outlier rejection."""

from rnngen.adaptive.tracker import Tracker, adapt

__all__ = ["Tracker", "adapt"]
