"""Times every player's forms of one problem, and records why any could not be timed."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks.kernels.problem import Problem
from benchmarks.kernels.processes import OURS, Remote, WorkerLost

Record = dict[str, Any]

# The largest difference from rnngen's result, over that result's norm.
TOLERANCE = {"float64": 1e-10, "float32": 1e-3}
ROUNDS = 3
ROUND_SECONDS = 0.012
# After the first round, only forms within this factor of the fastest peer are timed again.
IN_THE_RUNNING = 1.6


def prepare(
    workers: Mapping[str, Remote], problem: Problem, kernels: Sequence[str], seconds: float, all_forms: bool
) -> list[Record]:
    """Everyone compiles at once, on all cores, while nothing is being timed."""

    def one(player: str) -> list[Record]:
        try:
            records = workers[player].ask("prepare", problem, kernels, seconds, all_forms)
        except WorkerLost as reason:
            records = [{"kernel": kernel, "form": "", "error": str(reason)} for kernel in kernels]
        return [{"player": player, **record} for record in records]

    with ThreadPoolExecutor(len(workers)) as pool:
        return [record for records in pool.map(one, workers) for record in records]


def check(records: Sequence[Record], dtype: str) -> None:
    """Takes each record's numbers out, and marks those that differ from rnngen's as errors."""
    ours = {r["kernel"]: r.get("numbers") for r in records if r["player"] == OURS}
    for record in records:
        numbers, expected = record.pop("numbers", None), ours[record["kernel"]]
        if numbers is None or expected is None:
            continue
        differences = [
            np.linalg.norm(a.astype(float) - b) / np.linalg.norm(b) if a.shape == b.shape else math.inf
            for a, b in zip(numbers, expected, strict=True)
        ]
        difference = float(np.max(differences))
        if difference <= TOLERANCE[dtype]:
            record["difference"] = difference
        else:
            record["error"] = f"differs from rnngen by {difference:.2g} of the norm"


def race(workers: Mapping[str, Remote], records: Sequence[Record]) -> None:
    """Times one kernel's checked forms in turn, in several rounds, so that noise falls on all alike."""
    running = [record for record in records if "difference" in record]
    for _ in range(ROUNDS):
        for record in running:
            worker = workers[record["player"]]
            try:
                seconds = worker.ask("measure", record["kernel"], record["form"], ROUND_SECONDS)
                record["seconds"] = min(seconds, record.get("seconds", math.inf))
            except WorkerLost as reason:
                record["error"] = str(reason)
        running = [record for record in running if "error" not in record]
        best = min((r["seconds"] for r in running if r["player"] != OURS), default=math.inf)
        running = [r for r in running if r["player"] == OURS or r["seconds"] < IN_THE_RUNNING * best]


def run(
    workers: Mapping[str, Remote], problem: Problem, kernels: Sequence[str], seconds: float, all_forms: bool
) -> list[Record]:
    records = prepare(workers, problem, kernels, seconds, all_forms)
    check(records, problem.case.dtype)
    for kernel in kernels:
        race(workers, [record for record in records if record["kernel"] == kernel])
    return records
