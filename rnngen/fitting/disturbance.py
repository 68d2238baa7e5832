"""Fits the noise model to a finished model's errors."""

import numpy as np

from rnngen.fitting import splits
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.survey.moves import SearchScope
from rnngen.fitting.survey.stepwise import Stepwise
from rnngen.runtime.arrays import Array
from rnngen.system import Disturbance

_MOST_STEPS, _MOST_RECORDS = 20_000, 8


def disturbance_in(data: Dataset, errors: Array) -> Disturbance | None:
    """White noise, noise that forgets or a drift, for each output."""
    if not np.isfinite(errors).all():
        return None
    part = splits.excerpt(
        Dataset(data.u[:, :0], errors, data.weight, data.lengths), _MOST_STEPS, _MOST_RECORDS
    )
    noise, innovation = np.zeros((2, errors.shape[1])), np.zeros(errors.shape[1])
    for output, (error, weight) in enumerate(zip(part.y.T, part.weight.T, strict=True)):
        if size := np.abs(error).max():
            search = Stepwise(
                Dataset(part.u, error[:, None] / size, weight[:, None], part.lengths),
                SearchScope(0, 0, False),
            )
            fit = search.search(search.first())
            noise[:, output], innovation[output] = fit.structure.noise[:, 0], size * np.sqrt(fit.variance[0])
    return Disturbance(noise[0], np.maximum(noise[0] - noise[1], 0), innovation)
