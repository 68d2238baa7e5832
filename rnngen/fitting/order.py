"""Model order selection: doubles the states of a free linear system until it has enough.

A larger network costs a compilation and a search. So one is tried only while the errors show missing
dynamics: while a linear filter of the inputs can predict them.
"""

from time import monotonic
from typing import Any

import numpy as np

from rnngen import spec as specs
from rnngen.errors import BuildError
from rnngen.fitting.affine import regress
from rnngen.fitting.dataset import Dataset, correlation_span
from rnngen.fitting.loss import Loss, compile_kernels
from rnngen.fitting.plan import LEAST_SPANS, FitPlan, resized
from rnngen.fitting.search import Search, SearchResult, iterations_of
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network

_STARTS_PER_ORDER = 2
# More states are tried if the inputs predict this share of the squared error, and the error is not rounding.
_PREDICTABLE, _NEGLIGIBLE = 0.15, 1e-3
# More states are kept if they multiply the validation error by less than this.
_GAIN = 0.8
# An order may take this many times as long as the one before.
_SLOWER = 4
_MOST_LAGS, _MOST_FILTERS, _SAMPLES_PER_FILTER, _BLOCKS = 48, 400, 10, 8


def state_size(source: Any, sizes: Any, spec: specs.Spec) -> str | None:
    """The size that counts a built-in's states, unless the caller has set it. A file's sizes are its own."""
    if not (isinstance(source, str) and source in specs.builtin_names()):
        return None
    unset = (name for name in spec.sizes if name not in ("nu", "ny", *(sizes or {})))
    alike = (name for name in unset if spec.sizes[name] == spec.n_state)
    return next((name for name in alike if _doubled(spec, name).n_state == 2 * spec.n_state), None)


def _doubled(spec: specs.Spec, size: str) -> specs.Spec:
    return specs.parse(spec.source, spec.name, {**spec.sizes, size: 2 * spec.sizes[size]}, spec.sample_time)


def with_enough_states(
    plan: FitPlan, size: str, search: Search, share: float
) -> tuple[FitPlan, dict[FitPlan, float]]:
    """The plan to go on with, and the validation error of each one tried, by `share` of the time limit."""
    runner, best, scores = search.runner, plan, dict[FitPlan, float]()
    while plan.method in ("lm", "lbfgs") and plan.form and plan.form.writable and plan.options.validation:
        began = monotonic()
        if not (found := search.run([plan], share, _STARTS_PER_ORDER)):
            break
        scores[plan] = found[0].selection.score
        if scores[plan] < _GAIN * scores[best]:
            best = plan
        elif scores[plan] > scores[best]:
            break
        no_time = runner.deadline_at(share) - monotonic() < _SLOWER * (monotonic() - began)
        if no_time or runner.interrupt.is_set() or not _lacks_states(found[0]):
            break
        try:
            with runner.clock_stopped():
                larger = Network(_doubled(plan.network.spec, size), plan.network.dtype)
                if (grown := resized(plan, larger, search.data)) is None:
                    break
                plan = grown
                compile_kernels(plan.network, [plan.excerpt, search.data], plan.method, plan.options.threads)
        except BuildError:
            # Ctrl-C at a terminal also reaches the compiler.
            if not runner.interrupt.is_set():
                raise
            break
    return best, scores


def _lacks_states(found: SearchResult) -> bool:
    plan, candidate = found.plan, found.selection.ranked[0]
    unfinished = any(len(start[-1].point.history) >= iterations_of(plan) for start in found.starts)
    if unfinished or found.selection.score < _NEGLIGIBLE:
        return False
    errors = Loss(plan.network, plan.excerpt, 1).errors(candidate.point.x)
    # A slow drift amounts to so few independent samples that it may be predicted by chance.
    enough = len(errors) >= LEAST_SPANS * correlation_span(errors)
    return enough and predictable_share(plan.excerpt, errors) > _PREDICTABLE


def predictable_share(data: Dataset, errors: Array) -> float:
    """The share of the squared errors that past inputs predict, in blocks that the predictor has not seen."""
    steps, width = data.u.shape
    half = min(_MOST_LAGS, min(steps // _SAMPLES_PER_FILTER, _MOST_FILTERS) // max(width, 1)) // 2
    if not (half and width):
        return 0.0
    # The recent inputs one by one, then sums over ever longer stretches.
    edges = np.unique(np.append(range(half), np.geomspace(half, steps / _BLOCKS, half).astype(int)))
    sums = np.vstack([np.zeros((edges[-1] + 1, width)), np.cumsum(data.u, axis=0)])
    past = np.diff([sums[edges[-1] + 1 - edge :][:steps] for edge in edges], axis=0)
    filters = np.hstack(list(past / np.sqrt(np.diff(edges))[:, None, None]))
    odd = np.arange(steps) * _BLOCKS // steps % 2 == 1
    total = left = 0.0
    for error, weight in zip(errors.T, data.weight.T, strict=True):
        root = np.sqrt(weight)
        regressors, response = filters * root[:, None], error * root
        misses = [
            sum(
                np.square(response[~seen] - part[~seen] @ regress(part[seen], response[seen])).sum()
                for seen in (odd, ~odd)
            )
            for part in (regressors[:, : half * width], regressors)
        ]
        total, left = total + response @ response, left + min(response @ response, *misses)
    return float(1 - left / total) if total else 0.0
