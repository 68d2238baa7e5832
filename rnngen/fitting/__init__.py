"""From measurements to a trained model in physical units, and that model's file."""

from rnngen.fitting.driver import fit
from rnngen.fitting.model import Model
from rnngen.fitting.modelfile import load
from rnngen.fitting.parts import Scaling, StatePrior, Training

__all__ = ["Model", "Scaling", "StatePrior", "Training", "fit", "load"]
