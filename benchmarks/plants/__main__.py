"""Fits simulated plants under field conditions with no options, and counts the right fits (docs/accuracy.md).

A fit is right if its NRMSE on new noise-free data is within 0.05, or within 3 times the informed fit's.
"""

import argparse
import json
import tempfile
import time
import warnings
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

import numpy as np

import rnngen
from benchmarks.kernels.processes import HOME
from benchmarks.plants import conditions
from benchmarks.plants.conditions import CONDITIONS
from benchmarks.plants.informed import informed_prediction
from benchmarks.plants.systems import PLANTS
from rnngen.data import write_table
from rnngen.files import write_text
from rnngen.runtime.arrays import Array

CLOSE, FACTOR = 0.05, 3
TEST_STEPS = 2000


@dataclass(frozen=True)
class Outcome:
    plant: str
    condition: str
    seed: int
    error: float  # infinite if the data was refused
    informed_error: float
    seconds: float
    messages: list[str]  # the warnings, or the refusal

    @property
    def right(self) -> bool:
        return self.error <= max(CLOSE, FACTOR * self.informed_error)

    @property
    def warned(self) -> bool:
        """Of more than falling back on the linear part or setting samples aside, which right fits do too."""
        return any(
            "no reliable gain" not in each and not each.startswith("set aside") for each in self.messages
        )


def nrmse(predicted: Array, true: Array) -> float:
    """Of the worst output."""
    with np.errstate(all="ignore"):
        errors = np.sqrt(np.square(predicted - true).mean(axis=0)) / true.std(axis=0)
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def run(kind: str, name: str, seed: int, folder: Path, time_limit: float | None) -> Outcome:
    condition = CONDITIONS[name]
    # Seeded by name, so that adding a plant or a condition changes no other case.
    random = np.random.default_rng([seed, *f"{kind} {name}".encode()])
    plant = conditions.adapted(PLANTS[kind](random), condition, random)
    recordings = [conditions.record(plant, condition, random) for _ in range(condition.records)]
    nu, ny = len(plant.delays), len(plant.C)
    u = conditions.excitation(plant, condition, TEST_STEPS * condition.oversampling, nu, random)
    if condition.one_step:
        u = np.abs(u)  # A step shows one side of a nonlinear plant.
    true = plant.simulate(u)
    informed = nrmse(informed_prediction(plant, recordings, condition.heavy_tails, u), true)

    # Units and an operating point, as a plant has.
    width = nu + condition.idle_inputs
    unit, rest = 10 ** random.uniform(-1, 1, width + ny), random.uniform(-5, 20, width + ny)

    def physical(inputs: Array, outputs: Array) -> list[Array]:
        idle = conditions.excitation(plant, condition, len(inputs), width, random)[:, nu:]
        return np.hsplit(unit * (rest + np.hstack([inputs, idle, outputs])), [width])

    names = [f"u{i}" for i in range(width)] + [f"y{i}" for i in range(ny)]
    paths = [folder / f"record{n}.csv" for n in range(len(recordings))]
    for path, recording in zip(paths, recordings, strict=True):
        write_table(
            path, names, np.hstack(conditions.logged(*physical(recording.u, recording.y), condition, random))
        )
    test_u, test_y = physical(u, true)

    start = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", rnngen.Warning)
        try:
            model = rnngen.fit(
                "statespace",
                data=paths,
                inputs=names[:width],
                outputs=names[width:],
                time_limit=time_limit,
                progress=False,
            )
            error, refusal = nrmse(model.predict(test_u), test_y), []
        except rnngen.Error as cause:
            error, refusal = np.inf, [str(cause)]
    messages = [str(w.message) for w in caught if issubclass(w.category, rnngen.Warning)] + refusal
    return Outcome(kind, name, seed, error, informed, time.perf_counter() - start, messages)


def table(outcomes: list[Outcome]) -> str:
    groups = {name: [o for o in outcomes if o.condition == name] for name in CONDITIONS} | {"all": outcomes}
    rows = [
        "| condition | right | wrong, unwarned | median NRMSE | informed | median time |",
        "|---" * 6 + "|",
    ]
    for name, group in groups.items():
        if group:
            right = f"{sum(outcome.right for outcome in group)} of {len(group)}"
            error, informed, seconds = np.median([(o.error, o.informed_error, o.seconds) for o in group], 0)
            silent = sum(not (outcome.right or outcome.warned) for outcome in group)
            rows.append(f"| {name} | {right} | {silent} | {error:.2g} | {informed:.2g} | {seconds:.1f} s |")
    return "\n".join(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plants", description=__doc__)
    add = parser.add_argument
    add("--seeds", metavar="N", nargs="+", type=int, default=[1000], help="tune on those below 1000 only")
    add("--plants", nargs="+", choices=PLANTS, default=list(PLANTS))
    add("--conditions", metavar="NAME", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    add("--time-limit", metavar="S", type=float, help="for every fit, to try the benchmark out")
    add("-o", "--output", type=Path, default=HOME / "plants.json", help="default: .bench/plants.json")
    options, outcomes = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        for seed, name, kind in product(options.seeds, options.conditions, options.plants):
            outcomes.append(found := run(kind, name, seed, Path(folder), options.time_limit))
            figures = f"NRMSE {found.error:.3g}, informed {found.informed_error:.3g}, {found.seconds:.1f} s"
            print(f"{seed} {name}, {kind}: {'right' if found.right else 'WRONG'}, {figures}", flush=True)
            write_text(options.output, json.dumps([asdict(outcome) for outcome in outcomes], indent=1))
    print(f"\n{table(outcomes)}")


if __name__ == "__main__":
    main()
