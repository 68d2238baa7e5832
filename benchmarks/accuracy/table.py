"""Judges each row's stored results, and lays them out as Markdown tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.accuracy.rows import DEFAULTS_SECONDS, LINEAR_MARGIN, TARGETS, convention

Entry = dict[str, Any]
# A fit stops at the first iteration that ends past its limit, and then has the model to put together.
TIME_SLACK = 1.05


def markdown(results: Entry) -> str:
    stored = results["rows"]
    targets = [_target_line(stored[row.name]) for row in TARGETS if row.name in stored]
    defaults = [
        _defaults_line(entry, stored.get(f"linear/{entry['plant']}"))
        for name, entry in sorted(stored.items())
        if name.startswith("defaults/")
    ]
    races = [_race_line(name, race) for name, each in results["races"].items() for race in each.values()]
    entries = [run for entry in stored.values() for run in entry["runs"].values()]
    entries += [race for each in results["races"].values() for race in each.values()]
    setups = sorted({entry["setup"] for entry in entries})
    tables = [
        _table("set, spec, seeds, test RMSE: median, least to most, target, time, met, best found", targets),
        _table(
            "plant, seeds, no options: median, least to most, linear, worst ratio, longest time, met",
            defaults,
        ),
        _table(
            "set, seed, steps, jax-sysid: training RMSE, time, rnngen: training RMSE, time, sooner", races
        ),
    ]
    return "\n\n".join([*filter(None, tables), *(f"Measured on {setup}." for setup in setups)]) + "\n"


def _errors(entry: Entry, seeds: Iterable[str] | None = None) -> np.ndarray:
    """A row for each seed. A run that diverged counts as infinite."""
    errors = np.array([entry["runs"][seed]["test_rmse"] for seed in seeds or entry["runs"]], float)
    return np.where(np.isnan(errors), np.inf, errors)


def _figures(values: Iterable[float], plant: str | None = None) -> str:
    return f"{' / '.join(f'{value:.3g}' for value in values)} {convention(plant).unit}".strip()


def _spread(entry: Entry) -> list[str]:
    errors = _errors(entry)
    ranges = " / ".join(f"{column.min():.3g} to {column.max():.3g}" for column in errors.T)
    return [str(len(errors)), _figures(np.median(errors, axis=0), entry["plant"]), ranges]


def _target_line(entry: Entry) -> list[str]:
    seconds = np.median([run["seconds"] for run in entry["runs"].values()])
    limit = next(row.options["time_limit"] for row in TARGETS if row.name == entry["name"])
    met = (np.median(_errors(entry), axis=0) <= entry["target"]).all() and seconds <= TIME_SLACK * limit
    sizes = "".join(f", {name} {size}" for name, size in entry["options"].get("sizes", {}).items())
    target = f"{_figures(entry['target'])} in {limit:g} s"
    verdict = "yes" if met else "**no**"
    return [
        entry["plant"],
        entry["spec"] + sizes,
        *_spread(entry),
        target,
        f"{seconds:.1f} s",
        verdict,
        entry["published"],
    ]


def _defaults_line(entry: Entry, linear: Entry | None) -> list[str]:
    """Every seed is held against the median of `linear`, on every test record and output."""
    seconds = max(run["seconds"] for run in entry["runs"].values())
    if linear is None:
        return [entry["plant"], *_spread(entry), "not run", "", f"{seconds:.1f} s", ""]
    theirs, ours = np.median(_errors(linear), axis=0), _errors(entry)
    worst = (ours / theirs).max() if np.isfinite(ours).all() else np.inf
    verdict = "yes" if worst <= LINEAR_MARGIN and seconds <= DEFAULTS_SECONDS else "**no**"
    return [entry["plant"], *_spread(entry), _figures(theirs), f"{worst:.2f}", f"{seconds:.1f} s", verdict]


def _race_line(name: str, race: Entry) -> list[str]:
    peer, ours = race["peer"], race["attempts"][-1]
    reached = ours["training_rmse"] <= peer["training_rmse"]
    sides = [
        cell
        for side in (peer, ours)
        for cell in (_figures([side["training_rmse"]], name), f"{side['seconds']:.1f} s")
    ]
    ratio = f"{peer['seconds'] / ours['seconds']:.3g}x" if reached else "**not reached**"
    return [name, str(race["seed"]), "{} + {}".format(*race["steps"]), *sides, ratio]


def _table(header: str, lines: list[list[str]]) -> str:
    if not lines:
        return ""
    names = header.split(", ")
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (names, ["---"] * len(names), *lines))
