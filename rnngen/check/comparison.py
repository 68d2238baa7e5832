"""Measures a compiled network's distance from the oracle.

The oracle alone picks the point: random weights and data where its own results are finite and survive
rounding. An error is the worst over blocks (a parameter, an output, a delay line), each relative to its own
largest entry. Derivatives of a large network are compared along a few random directions in each parameter.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rnngen.check.points import RandomPoint, draw_point, weight_units
from rnngen.errors import OptionError
from rnngen.oracle import Problem
from rnngen.oracle.hyperdual import Array
from rnngen.oracle.interpreter import spans
from rnngen.runtime.network import Network
from rnngen.spec.model import Parameter, Spec

TOLERANCE = {"float64": 1e-10, "float32": 1e-4}
KERNELS = ("simulate", "final state", "value", "gradient", "H v", "Gauss-Newton", "Jacobian")

# Rounding in large terms spills into small ones, so no block counts as smaller than this share of the
# largest. Times the tolerance, it is 45 (float64) and 8 (float32) units in the largest's last place.
_SMALLEST_SHARE = {"float64": 1e-4, "float32": 1e-2}
# The oracle's own rounding error must stay this many times below the tolerance.
_MARGIN = 10
# Up to so many weights, a parameter is compared along at most so many directions.
_DIRECTIONS = {256: 256, 10_000: 4, math.inf: 2}
# The oracle carries every weight, and every value of every sequence, along every direction.
_MOST_CARRIED = 2**26
# A Jacobian costs about n_weights² operations a sample, so a large network's is taken on fewer samples.
_JACOBIAN_OPERATIONS = 1e10
# Tried in turn: the most steps, the scale of the draws, and whether they are positive.
ATTEMPTS = [
    (steps, scale, positive)
    for steps, scales in ((300, (1, 0.3)), (24, (1, 0.3, 0.03)), (4, (1, 0.3, 0.03, 0.001)))
    for scale in scales
    for positive in (False, True)
]
# How many usable points to try for one where every parameter has an effect.
_CANDIDATES = 3

Case = tuple[str, int, int]  # name, sequences, steps
# For each kernel, its result in named blocks.
_Results = Mapping[str, Mapping[str, Array]]


@dataclass(frozen=True)
class OracleResults:
    """The oracle's results at a point, and the same again with the network's rounding."""

    point: RandomPoint
    exact: _Results
    rounded: _Results

    @property
    def zero_gradients(self) -> list[str]:
        return [name for name, block in self.exact["gradient"].items() if not block.any()]


class OracleComparison:
    """Brings the network's and the oracle's results to the same blocks, and measures their distance."""

    def __init__(self, net: Network, cases: Sequence[Case], rng: np.random.Generator) -> None:
        self._net, self._spec, self._dtype, self._cases = net, net.spec, net.dtype, cases
        self._tolerance = TOLERANCE[net.dtype.name]
        most = next(count for weights, count in _DIRECTIONS.items() if net.spec.n_weights <= weights)
        _require_room(net.spec, cases, sum(min(p.size, most) for p in net.spec.parameters))
        units = weight_units(net.spec)
        rows = {p.name: _directions_in(p, most, rng) for p in net.spec.parameters}
        self._blocks = spans({name: len(block) for name, block in rows.items()})
        self._directions = np.zeros((sum(map(len, rows.values())), net.spec.n_weights))
        for name, columns in spans({p.name: p.size for p in net.spec.parameters}).items():
            self._directions[self._blocks[name], columns] = rows[name] * units[columns]

    def find_reference(self, rng: np.random.Generator, sequences: int, steps: int) -> OracleResults | None:
        found: list[OracleResults] = []
        for most, scale, positive in ATTEMPTS:
            point = draw_point(self._net, rng, sequences, min(steps, most), scale, positive)
            if sequences == 1 and not positive:
                point = replace(point, state=np.zeros_like(point.state))
            reference = self._reference_at(point, rng)
            if reference is not None:
                found.append(reference)
                if not reference.zero_gradients or len(found) == _CANDIDATES:
                    break
        return min(found, key=lambda reference: len(reference.zero_gradients), default=None)

    def first_calls(self) -> Iterable[Callable[[], Any]]:
        """A short call of each kernel. An error in one comes again when the network is run."""
        for case, (_, sequences, _) in enumerate(self._cases):
            calls = self._calls(draw_point(self._net, np.random.default_rng(0), sequences, 4, 0.03, True))
            # All cases share the Jacobian's kernel, which is the last.
            yield from calls[:-1] if case else calls

    def run_network(self, point: RandomPoint) -> _Results:
        hvp, gnvp, (value, value_again, gradient), (outputs, state), jacobian = (
            call() for call in self._calls(point)
        )
        with np.errstate(all="ignore"):
            slopes = [np.asarray(array) @ self._directions.T for array in (gradient, hvp, gnvp, jacobian)]
        return self._in_blocks(outputs, state, [value, value_again], slopes)

    def _calls(self, point: RandomPoint) -> list[Callable[[], Any]]:
        def data(sequences: int | None = None, steps: int | None = None) -> dict[str, Any]:
            arrays = {name: getattr(point, name)[:sequences, :steps] for name in ("u", "y", "sample_weight")}
            arrays["state"] = point.state[:sequences]
            return {name: array[0] if len(point.u) == 1 else array for name, array in arrays.items()}

        def first_order() -> tuple[float, float, Array]:
            objective = net.objective(**whole)
            return objective.value(w), *objective.value_and_grad(w)

        net, w, whole = self._net, point.w, data()
        return [
            lambda: net.objective(**whole).hvp(w, point.v),
            lambda: net.objective(**whole).gnvp(w, point.v),
            first_order,
            lambda: net.simulate(w, whole["u"], state=whole["state"], return_state=True, y=whole["y"]),
            lambda: net.objective(**data(*self._jacobian_extent(point))).jacobian(w),
        ]

    def largest_error(
        self, result: Mapping[str, Array], reference: OracleResults, kernel: str
    ) -> tuple[float, str]:
        """The largest relative error of a block, and that block's name. NaN counts as largest."""
        exact, rounded = reference.exact[kernel], reference.rounded[kernel]
        floor = _SMALLEST_SHARE[self._dtype.name] * _largest(exact.values())
        errors = []
        for name, block in exact.items():
            # Terms that cancel leave a block that is all rounding, in the oracle as in the C.
            noise = _largest([rounded[name] - block]) * _MARGIN / self._tolerance
            scale = max(_largest([block]), floor, noise, float(np.finfo(self._dtype).tiny))
            distance = _largest([result[name] - block]) if result[name].shape == block.shape else math.nan
            errors.append((distance / scale, name))
        return max(errors, key=lambda pair: (math.isnan(pair[0]), pair[0]), default=(0.0, ""))

    def _reference_at(self, point: RandomPoint, rng: np.random.Generator) -> OracleResults | None:
        """The oracle's results, if they are finite and barely move when inputs and arithmetic round."""

        def jitter(array: Array) -> Array:
            return array * (1 + float(np.finfo(self._dtype).eps) * rng.uniform(-1, 1, array.shape))

        if not math.isfinite(self._problem(point, self._dtype).simulate(point.w).value):
            return None
        exact = self._run_oracle(point, np.dtype(np.float64))
        # Whole numbers stay whole: they may be exponents, or be tested for equality.
        w = np.where(point.w % 1 == 0, point.w, jitter(point.w))
        nearby = replace(point, w=w, u=jitter(point.u), state=jitter(point.state))
        rounded = self._run_oracle(nearby, self._dtype)
        for kernel, blocks in exact.items():
            with np.errstate(all="ignore"):
                noise = _largest(rounded[kernel][name] - block for name, block in blocks.items())
            if not _MARGIN * noise <= self._tolerance * _largest(blocks.values()) < math.inf:
                return None
        return OracleResults(point, exact, rounded)

    def _problem(self, point: RandomPoint, dtype: np.dtype[Any]) -> Problem:
        return Problem(self._spec, point.u, point.y, point.sample_weight, point.state, dtype=dtype)

    def _run_oracle(self, point: RandomPoint, dtype: np.dtype[Any]) -> _Results:
        result = self._problem(point, dtype).differentiate(point.w, point.v, self._directions)
        sequences, steps = self._jacobian_extent(point)
        count = len(self._directions)
        jacobian = result.jacobian.reshape(*point.y.shape, count)[:sequences, :steps]
        rows = jacobian.reshape(math.prod(jacobian.shape[:3]), count)
        derivatives = [result.gradient, result.hvp, result.gnvp, rows]
        return self._in_blocks(result.outputs, result.state, [result.value] * 2, derivatives)

    def _in_blocks(self, outputs: Array, state: Array, values: list[float], slopes: list[Array]) -> _Results:
        spec = self._spec
        outputs, state = np.reshape(outputs, (-1, spec.n_outputs)), np.atleast_2d(state)
        lines = spans({memory.name: memory.n_state for memory in spec.memories})
        results = [
            {name: outputs[:, span] for name, span in spans(spec.outputs).items()},
            {memory.label: state[:, lines[memory.name]] for memory in spec.memories},
            {"": np.array(values, np.float64)},
            *({name: array[..., span] for name, span in self._blocks.items()} for array in slopes),
        ]
        return dict(zip(KERNELS, results, strict=True))

    def _jacobian_extent(self, point: RandomPoint) -> tuple[int, int]:
        """How many sequences, and how many of their first steps."""
        samples = int(_JACOBIAN_OPERATIONS / max(1, self._spec.n_weights) ** 2)
        sequences = min(len(point.u), max(2, samples // 3))
        return sequences, max(3, samples // sequences)


def _require_room(spec: Spec, cases: Sequence[Case], directions: int) -> None:
    values = spec.n_state + sum(equation.value.size for equation in spec.equations)
    samples = max(sequences * steps for _, sequences, steps in cases)
    sequences = max(sequences for _, sequences, _ in cases)
    each = spec.n_weights + sequences * values + samples * spec.n_outputs
    carried = max(directions, 1) * each + samples * spec.n_inputs
    if carried > _MOST_CARRIED:
        raise OptionError(
            f"{spec.name} is too large to check at these sizes: the oracle would carry {carried:,} numbers, "
            f"over the limit of {_MOST_CARRIED:,}. Check it at smaller ones, with -D."
        )


def _directions_in(parameter: Parameter, most: int, rng: np.random.Generator) -> Array:
    if parameter.size <= most:
        return np.eye(parameter.size)
    return rng.standard_normal((most, parameter.size)) / math.sqrt(parameter.size)


def _largest(arrays: Iterable[Array]) -> float:
    """The largest magnitude, or NaN if there is one."""
    return float(np.max([np.abs(array).max(initial=0) for array in arrays], initial=0))
