"""Model selection by the one-standard-error rule: chooses the phase to trust, and ranks its candidates.

Held-out samples resemble the training samples too much to reveal every bad model. So each candidate also
runs on new input: one that blows up is dropped, and one that strays from the others is marked down.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from rnngen.fitting import splits
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.plan import FitPlan
from rnngen.fitting.start import Candidate
from rnngen.runtime.arrays import Array
from rnngen.spec.targets import outputs_read_targets

_SHORTEST_PROBE, _LONGEST_PROBE = 500, 30_000
# The harsher input is this much stronger, and straying on it counts this much.
_HARSH_GAIN, _HARSH_SHARE = 1.5, 0.1
# A model has blown up when it gets this many times further out than the targets or its linear part do.
_DIVERGED = 8.0
# A later stage must lower the squared error by this share, over the root of the number of independent errors.
_STAGE_MARGIN = 2.0
# Starts share folds, so more starts than this are no more evidence.
_INDEPENDENT_STARTS, _MOST_COMPARED = 6, 16
# A start is stuck if its training error is this many times the lowest.
_POOR_MINIMUM = 3.0


class Response(NamedTuple):
    near: Array
    usual: Array
    harsh: Array

    @property
    def far(self) -> Array:
        return np.vstack([self.usual, self.harsh])


_NO_RESPONSE = Response(*np.zeros((3, 1, 1)))


class StressTest:
    """New input for one network: some near the training input, some like it, and some harsher."""

    def __init__(self, plan: FitPlan, data: Dataset, firsts: list[Candidate]) -> None:
        self._network = network = plan.plant
        self._first_state, data = plan.network.n_weights, replace(data, u=data.u[:, : network.n_inputs])
        steps = int(np.clip(3 * max(data.lengths), _SHORTEST_PROBE, _LONGEST_PROBE))
        random, mean = np.random.default_rng(plan.options.seed), data.u.mean(axis=0)
        usual, other = (splits.reshuffled(data.u, steps, random) for _ in range(2))
        harsh = other if network.spec.physical else mean + _HARSH_GAIN * (other - mean)
        self._inputs = [usual, harsh, splits.blended(data.u[data.records[0]][:_LONGEST_PROBE], random)]
        self._middle = np.nanmean(data.y, axis=0)
        reach = np.maximum(np.nanmax(np.abs(data.y - self._middle), axis=0), 1)
        if network.spec.physical:
            reach *= steps
        elif plan.is_linear(plan.phases[0]) and not outputs_read_targets(network.spec):
            # A plant that integrates does wander far.
            peaks = [np.abs(np.vstack(self._outputs(c.point.x)) - self._middle).max(axis=0) for c in firsts]
            reach = np.fmax(reach, np.minimum(np.median(peaks, axis=0), steps * reach))
        self._limit = _DIVERGED * reach
        # Free runs of a series part ways even when all are right, and physical models share their form.
        self._compares = network.n_inputs > 0 and bool(plan.penalised.any())

    def response(self, x: Array) -> Response | None:
        """None if the model blows up."""
        usual, harsh, near = outputs = self._outputs(x)
        if not all((np.abs(y - self._middle) < self._limit).all() for y in outputs):
            return None
        if not self._compares:
            return _NO_RESPONSE
        return Response(near, usual, _HARSH_SHARE**0.5 * harsh)

    def _outputs(self, x: Array) -> list[Array]:
        w, state = x[: self._network.n_weights], x[self._first_state :][: self._network.n_state]
        return [self._network.simulate(w, u, state).astype(np.float64) for u in self._inputs]


@dataclass(frozen=True, eq=False)
class ModelSelection:
    phase: int
    ranked: list[Candidate]
    responses: list[Response]
    errors: Array  # each start's squared validation error
    square: float  # the squared error to expect on new data
    held_squares: Array  # the sum of the candidates'

    @property
    def score(self) -> float:
        return float(np.sign(self.square) * abs(self.square) ** 0.5)

    @property
    def dispute(self) -> float:
        """How far the better starts part on the usual new input, as a share of the response's spread."""
        better = [each.usual for each in self.responses[: (len(self.responses) + 1) // 2]]
        if len(better) < 2:
            return 0.0
        spread = np.maximum(better[0].std(axis=0), 1)
        return float(np.median([np.sqrt(np.mean(((each - better[0]) / spread) ** 2)) for each in better[1:]]))


def select(plan: FitPlan, stress_test: StressTest, starts: list[list[Candidate]]) -> ModelSelection:
    """The most cautious phase that is not clearly worse than the best."""
    if not plan.is_linear(plan.phases[0]) and not plan.plentiful:
        starts = _without_poor_minima(starts)
    responses = {
        candidate: stress_test.response(candidate.point.x) for start in starts for candidate in start
    }
    if all(response is None for response in responses.values()):
        responses = dict.fromkeys(responses, _NO_RESPONSE)
    selections: list[ModelSelection] = []
    for phase in range(max(map(len, starts))):
        # A start that stopped early is represented by where it stopped.
        group = [start[min(phase, len(start) - 1)] for start in starts]
        if bounded := {c: response for c in group if (response := responses[c]) is not None}:
            order = ranking([c.error for c in bounded], list(bounded.values()), [])
            errors = np.minimum([c.error if np.isnan(c.validation) else c.validation for c in group], 1e100)
            errors *= np.abs(errors)
            # Folds differ in difficulty, so ratios matter, not differences.
            typical = np.exp(np.log(errors).mean()) if errors.min() > 0 else errors.mean()
            ranked = [list(bounded)[i] for i in order]
            # A start that failed says nothing about the ones that are kept.
            held = np.sum([c.held_squares for c in ranked if c.error <= 3 * abs(ranked[0].error)], axis=0)
            square = float(typical + _excess_variance(bounded))
            if selections and plan.is_linear(plan.phases[selections[0].phase]) and plan.network is plan.plant:
                square += _excess_nonlinearity(list(bounded.values()), selections[0])
            selections.append(
                ModelSelection(phase, ranked, [bounded[c] for c in ranked], errors, square, held)
            )
    if not plan.options.validation:
        return selections[-1]

    best = min(selections, key=lambda each: each.square)
    earlier = [each for each in selections if plan.phases[each.phase].stage < plan.phases[best.phase].stage]
    for each in earlier[-1:]:
        if each.square <= best.square * (1 + _STAGE_MARGIN / each.ranked[0].independent ** 0.5):
            return each
    selections = [
        each for each in selections if plan.phases[each.phase].stage == plan.phases[best.phase].stage
    ]
    return selections[-1 if plan.plentiful else _simplest(selections)]


def _simplest(selections: list[ModelSelection]) -> int:
    """The place of the first that is within one standard error of the best."""
    best = min(selections, key=lambda each: each.square)
    return next(
        place
        for place, each in enumerate(selections)
        if each is best or each.square <= best.square * _standard_error_factor(each.errors, best.errors)
    )


def ranking(errors: list[float], responses: list[Response], others: list[Response]) -> list[int]:
    """By error on the data plus distance from the median response, in which `others` have a say too."""
    costs = np.array(errors) * np.abs(errors)
    everyone = [each.far for each in (*responses, *others) if each.far.shape == responses[0].far.shape]
    if len(everyone) > 2:
        median = np.median(everyone, axis=0)
        costs += [2 * np.mean((response.far - median) ** 2) for response in responses]
    return [int(i) for i in np.argsort(costs, kind="stable")]


def _without_poor_minima(starts: list[list[Candidate]]) -> list[list[Candidate]]:
    """From random weights, most starts may end in poor minima. They must not outvote the few that did not."""
    common = min(map(len, starts)) - 1
    errors = [abs(start[common].trained_error) for start in starts]
    limit = max(_POOR_MINIMUM * min(errors), sorted(errors)[:3][-1])
    return [start for start, error in zip(starts, errors, strict=True) if error <= limit]


def _standard_error_factor(errors: Array, lower: Array) -> float:
    """One standard error of the ratio between two phases' errors, as a factor."""
    if len(errors) < 3 or len(errors) != len(lower) or min(errors.min(), lower.min()) <= 0:
        return 1.0
    return float(np.exp(np.log(errors / lower).std(ddof=1) / min(len(errors), _INDEPENDENT_STARTS) ** 0.5))


def _excess_nonlinearity(responses: list[Response], linear: ModelSelection) -> float:
    """How much further from the linear model the starts are on the near input than the data justify."""
    gap = np.median([r.near for r in responses], axis=0) - np.median(
        [r.near for r in linear.responses], axis=0
    )
    return max(float(np.mean(gap**2) - 4 * np.median([c.error**2 for c in linear.ranked])), 0.0)


def _excess_variance(responses: dict[Candidate, Response]) -> float:
    """The variance between starts on the near input, beyond what their errors on the data explain."""
    unexplained = [
        np.mean((responses[a].near - responses[b].near) ** 2) / 2 - a.error**2 - b.error**2
        for a, b in combinations(list(responses)[:_MOST_COMPARED], 2)
    ]
    return max(float(np.median(unexplained)), 0.0) if unexplained else 0.0
