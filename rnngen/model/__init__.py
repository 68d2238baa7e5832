"""A trained model in physical units, and its file."""

from rnngen.model.model import Model, load
from rnngen.model.training import Training
from rnngen.system import Scaling, StatePrior

__all__ = ["Model", "Scaling", "StatePrior", "Training", "load"]
