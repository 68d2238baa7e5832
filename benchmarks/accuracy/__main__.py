"""Fits public benchmark sets, and prints the test errors beside their targets. See docs/accuracy.md.

Writes results.json after every fit, and results.md at the end.
"""

import argparse
import json
import sys
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import rnngen
from benchmarks.accuracy import race, rows, runs, table
from benchmarks.kernels.__main__ import describe_setup
from benchmarks.kernels.processes import HOME
from rnngen.errors import FileError, OptionError
from rnngen.files import write_text

Results = dict[str, Any]


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add = parser.add_argument
    add("data", metavar="DATA_FOLDER", type=Path, help="a folder for each set, with train*.csv and test*.csv")
    add(
        "--rows",
        metavar="PATTERN",
        nargs="+",
        default=["*"],
        help="such as silverbox, '*/emps' or 'linear/*'",
    )
    add("--seeds", metavar="N", nargs="+", type=int, help="default: 0 1 2 3 4, or 0 with --jax-sysid")
    add("--list", action="store_true", help="print the rows and stop")
    add("--time-limit", metavar="S", type=float, help="for every row, to try the benchmark out")
    add("--jax-sysid", action="store_true", help="instead, race to jax-sysid's training error")
    add(
        "--peer-steps",
        metavar=("ADAM", "LBFGS"),
        nargs=2,
        type=int,
        default=race.STEPS,
        help="default: 1000 2000",
    )
    add("-o", "--output", type=Path, default=HOME / "accuracy", help="a folder (default: .bench/accuracy)")
    add(
        "--resume",
        action="store_true",
        help="skip the fits that the folder has; otherwise they are run again",
    )
    add("--merge", metavar="JSON", nargs="+", type=Path, help="add other runs' results, and fit nothing")
    return parser


def read(path: Path) -> Results:
    try:
        stored = json.loads(path.read_text())
        return {"rows": dict(stored["rows"]), "races": dict(stored["races"])}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FileError(f"cannot read results from {path}: {error}") from error


def settings(entry: Results) -> Results:
    return {key: value for key, value in json.loads(json.dumps(entry)).items() if key != "runs"}


def add_runs(results: Results, entry: Results) -> None:
    """Runs with other settings are replaced, never pooled."""
    old = results["rows"].get(entry["name"])
    kept = old["runs"] if old and settings(old) == settings(entry) else {}
    results["rows"][entry["name"]] = entry | {"runs": kept | entry["runs"]}


def chosen_rows(options: argparse.Namespace) -> list[rows.Row]:
    if not options.data.is_dir():
        raise FileError(f"{options.data} is not a folder")
    known = [row for row in rows.rows_for(options.data) if row.name in race.ROWS or not options.jax_sysid]
    for pattern in options.rows:
        if not any(fnmatchcase(row.name, pattern) for row in known):
            there = ", ".join(row.name for row in known) or "none: see docs/accuracy.md"
            raise OptionError(f"no row matches {pattern!r}. {options.data} has the data for {there}")
    limit = {} if options.time_limit is None else {"time_limit": options.time_limit}
    chosen = [row for row in known if any(fnmatchcase(row.name, pattern) for pattern in options.rows)]
    return [replace(row, options={**row.options, **limit}) for row in chosen]


def measure(options: argparse.Namespace, results: Results, store: Path) -> None:
    setup = "{CPU}, {cores} cores, commit {commit}".format(**describe_setup(0))
    if options.time_limit is not None:
        setup += f", with every fit limited to {options.time_limit:g} s"

    def keep(row: rows.Row, outcome: Results) -> None:
        write_text(store, json.dumps(results, indent=1))
        print(row.name, json.dumps(outcome), file=sys.stderr)

    for row in chosen_rows(options):
        if options.jax_sysid:
            for seed in options.seeds or [0]:
                done = results["races"].setdefault(row.name, {})
                if not (options.resume and done.get(str(seed), {}).get("steps") == list(options.peer_steps)):
                    outcome = race.race(options.data, row, seed, options.peer_steps)
                    done[str(seed)] = outcome | {"setup": setup}
                    keep(row, outcome)
            continue
        old = results["rows"].get(row.name)
        done = old["runs"] if options.resume and old and settings(old) == settings(asdict(row)) else {}
        if seeds := [seed for seed in options.seeds or range(5) if str(seed) not in done]:
            for outcome in runs.run(options.data, row, seeds):
                add_runs(results, asdict(row) | {"runs": {str(outcome["seed"]): outcome | {"setup": setup}}})
                keep(row, outcome)


def main() -> int:
    options = command_line().parse_args()
    if options.list:
        print(*(row.name for row in chosen_rows(options)), sep="\n")
        return 0
    store = options.output / "results.json"
    results = read(store) if store.exists() else {"rows": {}, "races": {}}
    for other in map(read, options.merge or ()):
        for entry in other["rows"].values():
            add_runs(results, entry)
        for name, races in other["races"].items():
            results["races"].setdefault(name, {}).update(races)
    if options.merge:
        write_text(store, json.dumps(results, indent=1))
    else:
        measure(options, results, store)
    text = table.markdown(results)
    write_text(options.output / "results.md", text)
    print(text, end="")
    print(f"Wrote results.json and results.md in {options.output}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except rnngen.Error as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted: --resume goes on from here.")
