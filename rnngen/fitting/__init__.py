"""From measurements to a trained model in physical units."""

from rnngen.fitting.driver import fit

__all__ = ["fit"]
