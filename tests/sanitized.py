"""Random specs under AddressSanitizer and UBSan: every kernel and the export, against the oracle.

    python tests/sanitized.py FIRST COUNT [--quick] [--optimised]

The seed also draws the dtype, the vector width, the layout, the data's shape and the export's options.
Python itself runs with AddressSanitizer's allocator, so the arrays that rnngen hands to C are guarded too.
"""

import argparse
import os
import platform
import random
import subprocess
import sys
import tempfile
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

import rnngen
from rnngen.bridges.slopes import slopes_at
from rnngen.check import TOLERANCE
from rnngen.codegen.variant import KERNELS
from rnngen.export.source import MOST_LINEARISED_STATES, Sources
from rnngen.oracle import Problem
from rnngen.runtime.kernels import Kernels
from rnngen.spec import parse
from rnngen.spec.targets import reads_targets
from tests.support.exported import Exported
from tests.support.online_reference import Kalman, descent, learn
from tests.support.random_specs import random_spec
from tests.support.toolchains import native_flag

SANITIZE = ("-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
# Python frees little at exit, and a stack trace for each of NumPy's arrays would cost more than the kernels.
ALLOCATOR_OPTIONS = "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16"
DIRECTIONS = 4


@dataclass(frozen=True)
class Case:
    seed: int
    dtype: str
    vector_bytes: int
    lengths: tuple[int, ...]
    gaps: bool
    train_state: bool
    memory: int | None
    jacobians: bool
    learner: str | None

    @classmethod
    def drawn(cls, seed):
        pick = random.Random(f"case {seed}").choice
        # 135 steps cross two blocks of time, and 270 are enough to be cut into pieces.
        steps = pick((1, 3, 9, 9, 20, 20, 20, 20, 70, 70, 135, 135, 270))
        return cls(
            seed,
            dtype=pick(("float64", "float64", "float32")),
            vector_bytes=pick((0, 16, 32, 32, 64)),
            lengths=pick(((steps,), (steps,), (steps, 1, 4), (min(steps, 135),) * 7, (min(steps, 70),) * 17)),
            gaps=pick((True, True, False)),
            train_state=pick((False, False, False, True)),
            memory=pick((None, 1)),
            jacobians=pick((False, False, True)),
            learner=pick((*[None] * 12, "rtrl", "rtrl", "ekf", "noisy ekf")),
        )


class Mismatch(Exception):
    pass


def compare(name, actual, expected, dtype, scale=0.0):
    error = np.abs(np.ravel(actual) - np.ravel(expected)).max(initial=0)
    scale = max(np.abs(expected).max(initial=0), scale)
    if not error <= TOLERANCE[dtype] * scale < np.inf:
        raise Mismatch(f"{name} is off by {error:.1e} in {scale:.1e}")


def run(case, toolchain, flags):
    spec, dtype, rng = (
        parse(random_spec(case.seed, rare=True)),
        case.dtype,
        np.random.default_rng(case.seed),
    )
    net, count = rnngen.compile(spec, dtype=dtype), len(case.lengths)

    def draw(low, high, *shape):
        return rng.uniform(low, high, shape).astype(dtype)

    w, state = net.init(case.seed) + draw(-0.1, 0.1, net.n_weights), draw(-0.5, 0.5, count, net.n_state)
    u, y, weight = (
        [draw(low, 1, steps, width) for steps in case.lengths]
        for low, width in ((-1, net.n_inputs), (-1, net.n_outputs), (0.2, net.n_outputs))
    )
    for targets in y if case.gaps else ():
        targets[1:][rng.random(targets[1:].shape) < 0.25] = np.nan
    data = {"u": u, "y": y, "sample_weight": weight, "state": state, "train_state": case.train_state}
    point = np.concatenate([w, state.ravel()]) if case.train_state else w
    v, directions = draw(-1, 1, len(point)), rng.uniform(-1, 1, (DIRECTIONS, len(point)))
    exact = Problem(spec, **data).differentiate(point, v, directions)

    objective = net.objective(**data, memory=case.memory)
    compare("the value", objective.value(point), exact.value, dtype)
    for name, result in (
        ("gradient", objective.value_and_grad(point)[1]),
        ("hvp", objective.hvp(point, v)),
        ("gnvp", objective.gnvp(point, v)),
        ("jacobian", objective.jacobian(point)),
    ):
        # A projection can cancel to nothing, so its terms set the scale.
        compare(name, result @ directions.T, getattr(exact, name), dtype, np.abs(result).max(initial=0))
    outputs, last = net.simulate(w, u, state=state, return_state=True, y=y)
    compare("simulate", np.vstack(outputs), exact.outputs, dtype, 0.1)
    compare("the last state", last, exact.state, dtype, 0.1)

    first = replace(exact, outputs=exact.outputs[: len(u[0])], state=exact.state[0])
    run_export(rnngen.Model(net, w, state=state[0]), case, u[0], y[0], first, toolchain, flags)
    if case.learner:
        run_learner(net, case, w, u[0][:6], y[0][:6])


def run_export(model, case, u, y, exact, toolchain, flags):
    jacobians = case.jacobians and model.spec.n_state <= MOST_LINEARISED_STATES
    # The writer alone: a whole export spends longer on its self-test's answers than all the rest takes.
    sources, c = Sources(model, case.dtype, jacobians), Exported.__new__(Exported)
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sources.texts("m", {".c": "model.c.j2", ".h": "model.h.j2"}).items():
            Path(folder, name).write_text(text)
        c.load(model, case.dtype, Path(folder), toolchain, *flags)
    state = c.started()
    outputs = c.by_samples(c.step_measured, state, u, y)[0] if sources.reads_targets else c.outputs(u, state)
    compare("the export", outputs, exact.outputs, case.dtype, 0.1)
    if sources.reads_targets or not reads_targets(model.spec):
        compare("the export's state", c.flat(state), exact.state, case.dtype, 0.1)
    if jacobians:
        linear, slopes, start = c.struct("linear"), slopes_at(model, model.state, u[0]), 0
        c.jacobians(model.state.astype(case.dtype), u[0], linear)
        for name in ("next_state", "y", "A", "B", "C", "D"):
            part = getattr(slopes, name)
            compare(f"the export's {name}", linear[start:][: part.size], part, case.dtype, 0.1)
            start += np.prod(np.maximum(part.shape, 1))


def run_learner(net, case, w, u, y):
    for parameter, values in zip(net.spec.parameters, (named := net.unpack(w)).values(), strict=True):
        np.clip(values, parameter.lower, parameter.upper, out=values)
    w = net.pack(named)
    # The reference filter measures the outputs, which is right for the default loss only.
    if case.learner == "rtrl" or net.spec.losses or net.n_weights > 700:
        learner, update = rnngen.online(net, w, "rtrl", rate=0.01), descent(0.01)
    else:
        options = {"p": 0.01, "q": 1e-4 * (case.learner != "ekf"), "r": 1.0}
        learner, update = rnngen.online(net, w, "ekf", **options), Kalman(len(w), **options)
    outputs, learned = learn(net.spec, w, u.astype(float), y.astype(float), update)
    compare("the learner's outputs", learner.run(u=u, y=y), outputs, case.dtype, 0.1)
    compare("the learned weights", learner.w, learned, case.dtype)


def run_seeds(seeds, toolchain, flags):
    """Gives the number that failed. A sanitiser's finding ends the process instead."""
    load, failures = Kernels._load, 0

    def load_together(kernels, variant):
        """One library for each layout, which halves the time to compile."""
        if variant.train_state == case.train_state and variant.batch == (len(case.lengths) > 3):
            variant = replace(variant, kernels=KERNELS[:-1] if variant.batch else KERNELS)
        return load(kernels, variant)

    for seed in seeds:
        case = Case.drawn(seed)
        print(case, end=" ", flush=True)
        given = (*flags, native_flag(), f"-DRNNGEN_VECTOR_BYTES={case.vector_bytes}", "-Wno-psabi")
        os.environ.update(CC=toolchain, RNNGEN_CFLAGS=" ".join(given))
        try:
            with mock.patch.object(Kernels, "_load", load_together):
                run(case, toolchain, given)
            print("passed", flush=True)
        except Exception:
            failures += 1
            print("FAILED", traceback.format_exc(), flush=True)
    return failures


def allocator():
    """The path of the sanitisers' library."""
    question = f"-print-file-name=libclang_rt.asan-{platform.machine()}.so"
    return subprocess.run(["clang", question], capture_output=True, text=True, check=True).stdout.strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--quick", action="store_true", help="no check of pointer overflow: twice as fast")
    parser.add_argument("--optimised", action="store_true", help="GCC at -O2, as users build; no sanitisers")
    options = parser.parse_args()
    if "asan" not in os.environ.pop("LD_PRELOAD", "") and not options.optimised:
        guarded = {"LD_PRELOAD": allocator(), "ASAN_OPTIONS": ALLOCATOR_OPTIONS}
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | guarded)
    flags = (*SANITIZE, *["-fno-sanitize=pointer-overflow"] * options.quick)
    with tempfile.TemporaryDirectory() as os.environ["RNNGEN_CACHE"]:
        build = ("gcc", ("-O2",)) if options.optimised else ("clang", flags)
        return run_seeds(range(options.first, options.first + options.count), *build) > 0


if __name__ == "__main__":
    sys.exit(main())
