"""The reference: any spec's outputs, loss and derivatives in plain NumPy.

It interprets the spec over hyper-dual numbers, forwards in time only, and shares no derivative code with
the compiler.
"""

from rnngen.oracle.problem import Derivatives, Problem, Simulation

__all__ = ["Derivatives", "Problem", "Simulation"]
