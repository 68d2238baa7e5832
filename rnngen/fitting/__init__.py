"""From measurements to a trained model in physical units, and that model's file."""

from rnngen.fitting.driver import fit
from rnngen.model import Model
from rnngen.model.file import load
from rnngen.system import Scaling, StatePrior, Training

__all__ = ["Model", "Scaling", "StatePrior", "Training", "fit", "load"]
