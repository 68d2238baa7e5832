"""rnngen: a compiler for recurrent models."""

from rnngen.adaptive import DivergenceError, Learner, online, referent
from rnngen.errors import Error
from rnngen.fitting import Model, fit, load
from rnngen.optim import minimize
from rnngen.runtime.network import Network, compile
from rnngen.runtime.objective import Objective

__all__ = [
    "DivergenceError",
    "Error",
    "Learner",
    "Model",
    "Network",
    "Objective",
    "compile",
    "fit",
    "load",
    "minimize",
    "online",
    "referent",
]
