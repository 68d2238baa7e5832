"""Judges each row's stored results, and lays them out as Markdown tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.accuracy.rows import DEFAULTS_SECONDS, LINEAR_MARGIN, TARGETS, Row, convention

Entry = dict[str, Any]
# A fit stops at the first iteration that ends past its limit, and then has the model to put together.
TIME_SLACK = 1.05
_SCORES = {"test_rmse": "RMSE", "settled_rmse": "RMSE, settled", "mean_fit": "mean fit %", "esr": "ESR"}


def markdown(results: Entry) -> str:
    stored = results["rows"]
    targets = [line for row in TARGETS if row.name in stored for line in _target_lines(row, stored[row.name])]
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
        _table("set, spec, test score, seeds, median, least to most, target, time, met, best found", targets),
        _table(
            "plant, seeds, no options: median, least to most, linear, worst ratio, longest time, met",
            defaults,
        ),
        _table(
            "set, seed, steps, jax-sysid: training RMSE, time, rnngen: training RMSE, time, sooner", races
        ),
    ]
    return "\n\n".join([*filter(None, tables), *(f"Measured on {setup}." for setup in setups)]) + "\n"


def _scores(entry: Entry, score: str = "test_rmse") -> np.ndarray:
    """A row for each seed. A run that diverged counts as infinitely bad."""
    values = np.array([run[score] for run in entry["runs"].values()], float)
    return np.where(np.isnan(values), _sign(score) * np.inf, values)


def _sign(score: str) -> int:
    """That which makes less better."""
    return -1 if score == "mean_fit" else 1


def _figures(values: Iterable[float], plant: str | None = None, digits: int = 3) -> str:
    return f"{' / '.join(f'{value:.{digits}g}' for value in values)} {convention(plant).unit}".strip()


def _spread(entry: Entry, score: str = "test_rmse") -> list[str]:
    values = _scores(entry, score)
    ranges = " / ".join(f"{column.min():.3g} to {column.max():.3g}" for column in values.T)
    return [str(len(values)), _figures(np.median(values, axis=0), entry["plant"]), ranges]


def _target_lines(row: Row, entry: Entry) -> list[list[str]]:
    judged, *others = convention(row.plant).scores
    seconds = np.median([run["seconds"] for run in entry["runs"].values()])
    limit = row.options.get("time_limit", np.inf)
    values = _scores(entry, judged)
    margins = _sign(judged) * ((values if row.every_seed else np.median(values, axis=0)) - row.target)
    met = (margins <= 0).all() and seconds <= TIME_SLACK * limit
    spec = row.spec + "".join(f", {name} {size}" for name, size in row.options.get("sizes", {}).items())
    target = (
        _figures(row.target, digits=4)
        + f" in {limit:g} s" * (limit < np.inf)
        + ", every seed" * row.every_seed
    )
    verdict = [target, f"{seconds:.1f} s", "yes" if met else "**no**", row.published]
    return [
        [row.plant, spec, _SCORES[score], *_spread(entry, score), *(verdict if score == judged else [""] * 4)]
        for score in (judged, *others)
    ]


def _defaults_line(entry: Entry, linear: Entry | None) -> list[str]:
    """Every seed is held against the median of `linear`, on every test record and output."""
    seconds = max(run["seconds"] for run in entry["runs"].values())
    if linear is None:
        return [entry["plant"], *_spread(entry), "not run", "", f"{seconds:.1f} s", ""]
    theirs, ours = np.median(_scores(linear), axis=0), _scores(entry)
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
