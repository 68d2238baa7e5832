"""What the optimisers ask of an objective, and the lookup of its optional parts."""

from collections.abc import Callable
from dataclasses import dataclass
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
    - `sketch(w, rng)`: a `Sketch` from a random part of the data, or None if the whole
      of J^T J is the cheaper way. With it and `gnvp`, `lm` takes its steps by conjugate gradients.
    - `crossed_gradient(w, trial)`: J(w)^T r(trial), for the residuals r. With it, `lm` bends its steps.
    - `minibatches(rng, **options)`: an endless iterator of objectives, each a cheap estimate of this
      one on the same scale. The options are those of `batch_size`, `window` and `warmup` that were given.
    - `holding_fixed()`: the same objective, but cheaper for taking no derivatives by its fixed entries.
      Its J^T J may leave out their rows and columns.

    The attributes `lower`, `upper` and `fixed`, where present and not None, constrain w.
    """

    def value(self, w: Array, /) -> float: ...

    def value_and_grad(self, w: Array, /) -> tuple[float, NDArray[Any]]: ...


@dataclass(frozen=True, eq=False)
class Sketch:
    """An estimate of J^T J, shaped like an arrowhead. Its arrays are the caller's to change.

    `matrix` has a row for each of the `entries` of w. Each of the `blocks` has one for each of its
    `block_entries`, such as one record's initial state, and its `couplings` has those rows' columns for the
    `entries`. Blocks do not touch each other. Every entry that is not fixed is covered.
    """

    entries: NDArray[np.intp]
    matrix: NDArray[Any]
    block_entries: NDArray[np.intp]
    blocks: Array
    couplings: NDArray[Any]
    cost: float  # of making it, in products with the exact J^T J

    def diagonal(self, size: int) -> Array:
        """For a vector of this size. An entry numbered -1 is left out."""
        diagonal = np.zeros(size + 1)
        diagonal[self.entries] = self.matrix.diagonal()
        diagonal[self.block_entries] = np.einsum("bii->bi", self.blocks)
        return diagonal[:-1]

    def add_to_diagonal(self, terms: Array) -> None:
        """`terms` has one for each entry of w."""
        np.einsum("ii->i", self.matrix)[:] += terms[self.entries]
        np.einsum("bii->bi", self.blocks)[:] += terms[self.block_entries]


def offers(objective: object, name: str) -> bool:
    return callable(getattr(objective, name, None))


def require(objective: object, name: str, advice: str) -> Callable[..., Any]:
    """The objective's method of that name, or an error that ends with the advice."""
    method: Callable[..., Any] | None = getattr(objective, name, None)
    if not callable(method):
        raise OptionError(f"the objective ({type(objective).__name__}) has no {name}(): {advice}")
    return method


def normal_matrix_of(objective: Any, w: Array) -> Array:
    """J^T J, from the objective's matrix or else from its Jacobian."""
    if offers(objective, "normal_matrix"):
        return np.asarray(objective.normal_matrix(w), dtype=np.float64)
    jacobian = np.asarray(objective.jacobian(w), dtype=np.float64)
    return jacobian.T @ jacobian


def is_own(objective: object, name: str) -> bool:
    """Whether the method is sure to agree with the others: no wrapper, subclass or patch has replaced one."""
    own = {key for key, member in vars(type(objective)).items() if callable(member)}
    return name in own and own.isdisjoint(getattr(objective, "__dict__", ()))


def holding_fixed(objective: Any) -> Any:
    """The objective's twin, if it has one."""
    return objective.holding_fixed() if is_own(objective, "holding_fixed") else objective


def sketch_of(objective: Any, w: Array, rng: np.random.Generator) -> Sketch | None:
    usable = is_own(objective, "sketch") and offers(objective, "gnvp")
    return objective.sketch(w, rng) if usable else None


def matrix_entries(objective: object, matrix: Array, size: int) -> NDArray[np.intp]:
    """The entries of w that the objective's J^T J has rows for."""
    fixed = getattr(objective, "fixed", None)
    entries = np.arange(size)
    if fixed is not None and matrix.shape != (size, size):
        entries = entries[~np.broadcast_to(np.asarray(fixed, bool), size)]
    if matrix.shape != (len(entries), len(entries)):
        raise OptionError(f"J^T J has shape {matrix.shape}, but w has {size} entries")
    return entries
