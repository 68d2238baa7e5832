"""Times a row's fit from each seed, and scores it on the test records."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import rnngen
from benchmarks.accuracy import rows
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
    training, convention = rows.training_records(folder, row.plant), rows.convention(row.plant)
    tests = rows.test_records(folder, row.plant)
    warm_up(row, training)
    for seed in seeds:
        model, seconds = timed_fit(row, training, seed)
        # Only here do the test records meet a model, which is finished.
        scored = assess(model, test=tests, init=convention.init).tests
        errors = (
            np.concatenate([each.scores.rmse for each in scored if not each.one_step]) * convention.factor
        )
        yield {
            "seed": seed,
            "seconds": seconds,
            "test_rmse": [float(error) if np.isfinite(error) else None for error in errors],
        }
