"""Times rnngen's kernels against JAX, PyTorch and CasADi on one core. Needs Linux.

Writes results.json, results.md and results.png. The exit status is 1 if any form failed or gave other
numbers than rnngen.
"""

import argparse
import json
import os
import platform
import re
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path

import rnngen
from benchmarks.kernels import cases, contest, report
from benchmarks.kernels.problem import KERNELS, Case
from benchmarks.kernels.processes import HOME, OURS, PEERS, ROOT, Remote
from rnngen.files import write_text


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, help="draws the sizes (default: a new seed, which is printed)")
    add("--case", action="append", help='run this, not drawn cases: "gru nh=20 steps=500 batch=16 float32"')
    add("--cells", nargs="+", choices=cases.cell_names(), help="keep the cases of these cells")
    add("--match", default="", metavar="REGEX", help='keep the cases that match, such as "batch=1 .*32"')
    add("--count", type=int, help="keep the first so many cases")
    add("--kernels", nargs="+", choices=KERNELS, default=KERNELS)
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    add("--against", metavar="REVISION", help="race rnngen at this git revision, in place of the peers")
    add("--all-forms", action="store_true", help="also time the forms that are known to be slow")
    add("--setup-limit", type=float, default=60, metavar="S", help="per peer and case (default: 60)")
    add(
        "--reuse-peers",
        type=Path,
        metavar="JSON",
        help="time only rnngen, against that run's cases and peers",
    )
    add("--list", action="store_true", help="print the cases and stop")
    add("-o", "--output", type=Path, help="a folder (default: .bench/results, or .bench/retimed)")
    return parser


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout.partition("\n")[0]


def describe_setup(seed: int) -> dict[str, object]:
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    vectors = {"avx2", "fma", "avx512f", "asimd"} & set(cpu.get("flags", cpu.get("Features", "")).split())
    return {
        "date": time.strftime("%Y-%m-%d %H:%M"),
        "seed": seed,
        "commit": output_of("git", "describe", "--always", "--dirty"),
        "CPU": f"{cpu.get('model name', platform.machine())} ({', '.join(sorted(vectors))})",
        "cores": len(os.sched_getaffinity(0)),
        "system": platform.platform(),
        "C compiler": output_of(*shlex.split(os.environ.get("CC", "cc")), "--version"),
        "RNNGEN_CFLAGS": os.environ.get("RNNGEN_CFLAGS", ""),
    }


def main() -> int:
    parser = command_line()
    options = parser.parse_args()
    options.peers = [f"{OURS}@{options.against}"] if options.against else options.peers
    earlier = json.loads(options.reuse_peers.read_text()) if options.reuse_peers else None
    stored = {str(Case(**entry["case"])): entry for entry in earlier["cases"]} if earlier else {}
    seed = earlier["setup"]["seed"] if earlier else options.seed
    seed = secrets.randbelow(10**6) if seed is None else seed
    try:
        chosen = [cases.parse(text) for text in options.case or stored] or cases.draw(seed)
    except (rnngen.Error, ValueError) as error:
        parser.error(f"bad case: {error}")
    chosen = [c for c in chosen if c.cell in (options.cells or [c.cell]) and re.search(options.match, str(c))]
    chosen = chosen[: options.count]
    if not chosen:
        parser.error("no case is left")
    if earlier and (unknown := [str(case) for case in chosen if str(case) not in stored]):
        parser.error(f"{options.reuse_peers} has no times for {'; '.join(unknown)}")
    print(f"Seed {seed}, {len(chosen)} cases.")
    if options.list:
        print(*chosen, sep="\n")
        return 0

    folder = options.output or HOME / ("retimed" if earlier else "results")
    results = {
        "setup": describe_setup(seed),
        "reused_peers": earlier and (earlier["reused_peers"] or earlier["setup"]["date"]),
        "versions": earlier["versions"] if earlier else {},
        "cases": [],
    }
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        workers = {
            player: stack.enter_context(closing(Remote(player, scratch, 60 + 2 * options.setup_limit)))
            for player in (OURS, *(() if earlier else options.peers))
        }
        results["versions"] |= {player: worker.ask("versions") for player, worker in workers.items()}
        print("Each line: rnngen's time, the fastest peer's, their ratio, and that peer's form.")
        for number, case in enumerate(chosen, 1):
            print(f"[{number}/{len(chosen)}] {case}", flush=True)
            start, problem = time.monotonic(), cases.pose(case)
            kernels = cases.kernels_for(problem, options.kernels)
            records = contest.run(workers, problem, kernels, options.setup_limit, options.all_forms)
            if earlier:
                records += [
                    r
                    for r in stored[str(case)]["records"]
                    if r["player"] in options.peers and r["kernel"] in kernels
                ]
            entry = {"case": asdict(case), "wall_seconds": time.monotonic() - start, "records": records}
            results["cases"].append(entry)
            print(*report.case_lines(entry), sep="\n", flush=True)
            # Written as the run goes, so that an interrupted one is not lost.
            write_text(folder / "results.json", json.dumps(results, indent=1))
    write_text(folder / "results.md", report.markdown(results))
    report.chart(results, folder / "results.png")
    print(f"\n{report.summary(results)}\n\nWrote results.json, results.md and results.png in {folder}")
    return 1 if report.failures(results["cases"]) else 0


if __name__ == "__main__":
    sys.exit(main())
