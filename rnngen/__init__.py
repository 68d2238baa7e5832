"""rnngen: a compiler for recurrent models."""

from rnngen.errors import Error
from rnngen.fitting import Model, fit, load
from rnngen.optim import minimize
from rnngen.runtime.network import Network, compile
from rnngen.runtime.objective import Objective

__all__ = ["Error", "Model", "Network", "Objective", "compile", "fit", "load", "minimize"]
