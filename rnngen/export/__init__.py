"""A trained model in; C with constant weights, its self-test and a report of its costs out."""

from rnngen.export.driver import export
from rnngen.export.report import Drift, Report

__all__ = ["Drift", "Report", "export"]
