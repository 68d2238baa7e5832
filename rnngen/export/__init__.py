"""Exports a trained model as C with constant weights, with a self-test and a report of its costs."""

from rnngen.export.driver import export
from rnngen.export.report import Drift, Report

__all__ = ["Drift", "Report", "export"]
