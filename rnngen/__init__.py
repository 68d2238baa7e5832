"""rnngen: a compiler for recurrent models."""

from rnngen.errors import Error
from rnngen.optim import minimize
from rnngen.runtime.network import Network, compile
from rnngen.runtime.objective import Objective

__all__ = ["Error", "Network", "Objective", "compile", "minimize"]
