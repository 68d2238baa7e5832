"""Measures how long rnngen needs to reach the training error that jax-sysid ends with."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import rnngen
from benchmarks.accuracy import rows, runs
from benchmarks.kernels.processes import KEEP_MEMORY, ROOT, install

ROWS = ("silverbox", "wiener_hammerstein")
STEPS = (1000, 2000)
_REQUIREMENTS = ["jax-sysid==1.1.0", "jaxlib==0.4.31", "numpy<2.1", "tqdm"]
_FIRST_LIMIT, _GROWTH = 0.25, 2**0.5


def race(folder: Path, row: rows.Row, seed: int, steps: tuple[int, int]) -> dict[str, Any]:
    """Each of our attempts starts afresh with a longer time limit, up to the row's own."""
    (record,) = training = rows.training_records(folder, row.plant)
    first = rnngen.compile(row.spec, sizes=row.options["sizes"])
    u, y = ((values - values.mean()) / values.std() for values in (record.u, record.y))
    peer = _peer(steps, u=u, y=y, **first.unpack(first.init(seed)))
    factor = rows.convention(row.plant).factor
    goal = peer.pop("scaled_rmse") * float(record.y.std()) * factor

    runs.warm_up(row, training)
    attempts, limit, longest = [], _FIRST_LIMIT, row.options["time_limit"]
    while True:
        model, seconds = runs.timed_fit(row, training, seed, time_limit=min(limit, longest))
        attempts.append({"seconds": seconds, "training_rmse": float(model.training.rmse[0]) * factor})
        if attempts[-1]["training_rmse"] <= goal or limit >= longest:
            return {
                "seed": seed,
                "steps": steps,
                "peer": peer | {"training_rmse": goal},
                "attempts": attempts,
            }
        limit *= _GROWTH


def _peer(steps: tuple[int, int], **arrays: np.ndarray) -> dict[str, Any]:
    python = install("jax-sysid", _REQUIREMENTS)
    with tempfile.TemporaryDirectory() as scratch:
        problem, answer = Path(scratch, "problem.npz"), Path(scratch, "answer.json")
        np.savez(problem, **arrays)
        command = [python, "-m", "benchmarks.accuracy.on_jax_sysid", problem, answer, *map(str, steps)]
        subprocess.run(command, check=True, cwd=ROOT, env=os.environ | KEEP_MEMORY, stdout=subprocess.DEVNULL)
        return json.loads(answer.read_text())
