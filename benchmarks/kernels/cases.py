"""Draws or parses the cases to time, and makes the numbers to run them on."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import rnngen.spec
from benchmarks.kernels.cells import WRITERS, outline
from benchmarks.kernels.problem import Case, Problem, width_name
from benchmarks.kernels.processes import ROOT
from rnngen.spec.model import Spec

EXAMPLES = {path.stem: str(path) for path in sorted((ROOT / "examples" / "cells").glob("*.toml"))}
REFERENCES = ("grnn nh=10", "lstm nh=16")
DTYPES = ("float64", "float32")

# Limits that keep the peers' calls short: on weights x samples, on a Jacobian's elements, and on those
# elements x weights.
MOST_WORK = 1e8
LARGEST_JACOBIAN = 4e6
MOST_JACOBIAN_WORK = 2e9
VECTORS = 8


def cell_names() -> list[str]:
    names = [*rnngen.spec.builtin_names(), *EXAMPLES]
    if missing := [name for name in names if name not in WRITERS]:
        raise SystemExit(f"benchmarks/kernels/cells.py has no form for the peers of: {', '.join(missing)}")
    return names


def load(cell: str, sizes: dict[str, int]) -> Spec:
    return rnngen.spec.load(EXAMPLES.get(cell, cell), sizes=sizes)


def parse(text: str) -> Case:
    """A case such as "gru nh=20 nu=2 steps=500 batch=16 float32". Only the cell is required."""
    cell, *words = text.split()
    if cell not in WRITERS:
        raise ValueError(f"the peers have no form of {cell}; they have {', '.join(WRITERS)}")
    dtype = next((word for word in words if word in DTYPES), DTYPES[0])
    sizes = {name: int(size) for name, size in (word.split("=") for word in words if word != dtype)}
    steps, batch = sizes.pop("steps", 1000), sizes.pop("batch", 1)
    return Case(cell, dict(load(cell, sizes).sizes), steps, batch, dtype)


def spread(rng: np.random.Generator, low: int, high: int, count: int) -> list[int]:
    """One number from each of `count` equal parts of the range on a log scale, shuffled."""
    positions = (rng.permutation(count) + rng.random(count)) / count
    return [round(low * (high / low) ** position) for position in positions]


def sized(rng: np.random.Generator, cell: str, units: int, steps: int, batch: int, dtype: str) -> Case:
    """A case with its lesser sizes drawn, and as many of the steps as MOST_WORK allows."""
    defaults = load(cell, {}).sizes
    drawn = {
        "nu": rng.choice([1, 1, 2, 3, 5]),
        "ny": rng.choice([1, 1, 2, 3]),
        "lags": rng.integers(2, 6) if defaults.get("lags", 1) > 1 else rng.choice([1, 1, 2]),
        "nx": rng.integers(2, 9),
        "modules": rng.integers(2, 5),
        width_name(defaults): units,
    }
    if cell == "prnn":  # its input is the signal that it predicts
        drawn["nu"] = drawn["ny"]
    sizes = {name: int(drawn.get(name, default)) for name, default in defaults.items()}
    affordable = int(MOST_WORK / (load(cell, sizes).n_weights * batch))
    return Case(cell, sizes, max(100, min(steps, affordable)), batch, dtype)


def draw(seed: int) -> list[Case]:
    """The references, each other cell on one sequence, ten cells on a batch, and the ranges' corners."""
    rng, names = np.random.default_rng(seed), cell_names()
    cases = [parse(text) for text in REFERENCES]
    others = [name for name in names if name not in {case.cell for case in cases}]
    some = [names[i] for i in sorted(rng.permutation(len(names))[:10])]
    for cells, units, steps, batches in (
        (others, (3, 64), (100, 10_000), (1, 1)),
        (some, (3, 100), (100, 300), (16, 128)),
    ):
        count = len(cells)
        columns = [spread(rng, *limits, count) for limits in (units, steps, batches)]
        dtypes = [DTYPES[i % 2] for i in rng.permutation(count)]
        cases += [sized(rng, *row) for row in zip(cells, *columns, dtypes, strict=True)]
    corners = [
        (rng.choice(names), 3, 100_000, 1, rng.choice(DTYPES)),
        (rng.choice(names), rng.integers(3, 12), 100, 256, rng.choice(DTYPES)),
        ("lstm", 128, 100, rng.integers(16, 33), "float32"),
        (rng.choice(names), rng.integers(65, 129), rng.integers(100, 1000), 1, rng.choice(DTYPES)),
        (rng.choice(names), rng.integers(3, 65), rng.integers(100, 1000), rng.integers(2, 16), DTYPES[0]),
    ]
    for cell, units, steps, batch, dtype in corners:
        case = sized(rng, str(cell), int(units), int(steps), int(batch), str(dtype))
        cases.append(replace(case, steps=int(steps)))
    return cases


def pose(case: Case) -> Problem:
    """Random data, and weights small enough that the dynamics are not chaotic, so results can be compared."""
    spec, rng = load(case.cell, case.sizes), np.random.default_rng(0)
    blocks = []
    for p in spec.parameters:
        scale = min(p.spread or 0.1, 0.7 / math.sqrt(p.shape[1]) if len(p.shape) == 2 else 1)
        if any(p.center):  # such as half the identity, which takes up some of the margin
            scale /= 2
        blocks.append(np.clip(p.center + scale * rng.uniform(-1, 1, (VECTORS, p.size)), p.lower, p.upper))

    def noise(*shape: int) -> np.ndarray:
        return rng.uniform(-1, 1, shape).astype(case.dtype)

    return Problem(
        case=case,
        spec=EXAMPLES.get(case.cell, case.cell),
        shapes={p.name: p.shape for p in spec.parameters},
        u=noise(case.batch, case.steps, spec.n_inputs),
        y=noise(case.batch, case.steps, spec.n_outputs),
        weights=np.hstack(blocks).astype(case.dtype),
        directions=noise(VECTORS, spec.n_weights),
    )


def kernels_for(problem: Problem, wanted: Sequence[str]) -> list[str]:
    elements = problem.y.size * problem.n_weights
    left_out = {
        "jacobian": elements > LARGEST_JACOBIAN or elements * problem.n_weights > MOST_JACOBIAN_WORK,
        # With no targets to feed back, a simulation is another network.
        "simulate": outline(problem).teacher_forced,
    }
    return [kernel for kernel in wanted if not left_out.get(kernel)]
