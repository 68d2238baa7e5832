"""Times a row's fit from each seed, and scores it on the test records."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import rnngen
from benchmarks.accuracy import mirror, rows
from rnngen.data import Record
from rnngen.report import assess


def timed_fit(row: rows.Row, training: list[Record], seed: int, **options: Any) -> tuple[rnngen.Model, float]:
    began = perf_counter()
    model = rnngen.fit(
        rows.spec_of(row), data=training, seed=seed, progress=False, **{**row.options, **options}
    )
    return model, perf_counter() - began


def warm_up(row: rows.Row, training: list[Record]) -> None:
    """Keeps compilation and imports out of the times, but for that of a size which `fit` moves up to."""
    timed_fit(row, training, 0, max_iter=2)


def run(folder: Path, row: rows.Row, seeds: Sequence[int]) -> Iterator[dict[str, Any]]:
    training, tests = rows.training_records(folder, row.plant), rows.test_records(folder, row.plant)
    warm_up(row, training)
    for seed in seeds:
        model, seconds = timed_fit(row, training, seed)
        # Only here do the test records meet a model, which is finished.
        with np.errstate(all="ignore"):
            scores = _scores(model, row.plant, tests)
        yield {"seed": seed, "seconds": seconds} | {
            name: [float(value) if np.isfinite(value) else None for value in scores[name]]
            for name in ("test_rmse", *rows.convention(row.plant).scores)
        }


def _scores(model: rnngen.Model, plant: str, tests: list[Record]) -> dict[str, np.ndarray]:
    convention = rows.convention(plant)
    scored = [
        each.scores for each in assess(model, test=tests, init=convention.init).tests if not each.one_step
    ]
    rmse = np.concatenate([each.rmse for each in scored]) * convention.factor
    if plant == "mirror":
        settled = np.concatenate([mirror.settled_rmse(model, record) for record in tests]) * convention.factor
        return {"settled_rmse": mirror.by_amplitude(settled), "test_rmse": mirror.by_amplitude(rmse)}
    return {
        "test_rmse": rmse,
        "mean_fit": np.array([each.fit.mean() for each in scored]),
        "esr": np.concatenate([each.esr for each in scored]),
    }
