"""What the optimisers ask of an objective, and the lookup of its optional parts."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rnngen.errors import OptionError

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]


class Differentiable(Protocol):
    """A function of a flat float64 vector. It may answer in its own precision.

    Some methods need more:

    - `hvp(w, v)`: the Hessian times v.
    - `gnvp(w, v)`: the Gauss-Newton matrix J^T J times v.
    - `normal_matrix(w)`: J^T J, whole and symmetric; failing that, `jacobian(w)`: J.
    - `crossed_gradient(w, trial)`: J(w)^T r(trial), for the residuals r. With it, `lm` bends its steps.
    - `minibatches(rng, **options)`: an endless iterator of objectives, each a cheap estimate of this
      one on the same scale. The options are those of `batch_size`, `window` and `warmup` that were given.

    The attributes `lower`, `upper` and `fixed`, where present and not None, constrain w.
    """

    def value(self, w: Array, /) -> float: ...

    def value_and_grad(self, w: Array, /) -> tuple[float, NDArray[Any]]: ...


def offers(objective: object, name: str) -> bool:
    return callable(getattr(objective, name, None))


def require(objective: object, name: str, advice: str) -> Callable[..., Any]:
    """The objective's method of that name, or an error that ends with the advice."""
    if not offers(objective, name):
        raise OptionError(f"the objective ({type(objective).__name__}) has no {name}(): {advice}")
    method: Callable[..., Any] = getattr(objective, name)
    return method


def normal_matrix_of(objective: Any) -> Callable[[Array], Array] | None:
    """The function that gives J^T J, if the objective has the matrix or the Jacobian."""

    def from_jacobian(w: Array) -> Array:
        jacobian = np.asarray(objective.jacobian(w), dtype=np.float64)
        return jacobian.T @ jacobian

    if offers(objective, "normal_matrix"):
        return lambda w: np.asarray(objective.normal_matrix(w), dtype=np.float64)
    return from_jacobian if offers(objective, "jacobian") else None
