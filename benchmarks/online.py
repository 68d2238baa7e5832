"""Times online learning against the same learner in JAX: `python -m benchmarks.online`."""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.kernels.processes import KEEP_MEMORY, ONE_THREAD, ROOT, install

RATE, P, Q, R = 0.01, 1.0, 1e-6, 1.0
PEERS = ("jax-0.4.31", "jax")


def fastest(call, seconds=0.03):
    """The seconds that the fastest of several calls takes."""
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def ours(nh, dtype, method, path):
    """Writes the case for the peers, and measures seconds per sample for each way that rnngen runs it."""
    import rnngen

    net = rnngen.compile("grnn", sizes={"nh": nh}, dtype=dtype)
    w = net.init(0)
    steps = min(20_000, 200_000 // net.n_weights)
    u = np.random.default_rng(0).uniform(-1, 1, (steps, 1)).astype(dtype)
    y = np.tanh(np.convolve(u[:, 0], [0.5, 0.3, -0.2])[:steps, None]).astype(dtype)
    options = {"rate": RATE} if method == "rtrl" else {"p": P, "r": R}
    learner, parts = rnngen.online(net, w, method, **options), net.unpack(w)
    W = np.hstack([parts["A"], parts["B"]])
    np.savez(path, method=method, W=W, C=parts["C"][0], u=u, y=y, outputs=learner.run(u, y))

    samples = [(u[k : k + 1], y[k : k + 1]) for k in range(200)]
    times = {
        "whole": fastest(lambda: learner.run(u, y)) / steps,
        "single": fastest(lambda: [learner.run(*sample) for sample in samples]) / len(samples),
    }
    if method == "ekf":
        noisy = rnngen.online(net, w, method, q=Q, **options)
        times["noisy"] = fastest(lambda: noisy.run(u, y)) / steps
    return net.n_weights, times


def theirs(python, folder):
    environment = {**os.environ, **ONE_THREAD, **KEEP_MEMORY}
    command = [python, "-m", "benchmarks.online_jax", folder]
    return json.loads(
        subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=True).stdout
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, nargs="+", default=[2, 5, 9, 16], help="sizes of the GRNN")
    parser.add_argument("--dtypes", nargs="+", default=["float64", "float32"])
    parser.add_argument("--methods", nargs="+", default=["rtrl", "ekf"])
    parser.add_argument("--alone", action="store_true", help="leave out JAX")
    arguments = parser.parse_args()
    pythons = [] if arguments.alone else [install(peer) for peer in PEERS]
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            f"{method} {dtype} {nh}": ours(nh, dtype, method, Path(folder, f"{method} {dtype} {nh}"))
            for method, dtype, nh in itertools.product(arguments.methods, arguments.dtypes, arguments.units)
        }
        peers = dict(theirs(python, folder) for python in pythons)
    print("Thousands of samples a second. JAX's filter has q = 0.\n")
    header = ["Learner", "Weights", "rnngen", "with q > 0", "a sample a call", *(f"JAX {v}" for v in peers)]
    print("|", " | ".join(header + ["Ratio", "with q > 0"] * bool(peers)), "|")
    for name, (weights, times) in cases.items():
        own = [times.get(way) for way in ("whole", "noisy", "single")]
        cells = [name.rpartition(" ")[0], str(weights), *(f"{1e-3 / t:.0f}" if t else "" for t in own)]
        if rivals := [peer[name] for peer in peers.values()]:
            cells += [f"{1e-3 / t:.0f} ({form})" for t, form in rivals]
            cells += [f"{min(rivals)[0] / t:.1f}" if t else "" for t in own[:2]]
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
