"""Scores a run, as lines of text, Markdown tables and a chart."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.kernels.problem import KERNELS, Case
from benchmarks.kernels.processes import OURS

Results = dict[str, Any]

SINGLE, BATCHED, OTHER = GROUPS = (
    "one sequence, up to 64 units",
    "batches of 16 or more",
    "wider sequences and smaller batches",
)
TITLES = dict(
    zip(KERNELS, ("forward", "gradient", "H v", "Gauss-Newton", "Jacobian", "simulate"), strict=True)
)
HEADLINE = ("forward", "gradient", "hvp")


@dataclass(frozen=True)
class Score:
    """One case and kernel: rnngen's seconds, and the fastest peer's."""

    case: Case
    kernel: str
    ours: float
    theirs: float
    peer: str
    form: str

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def group(self) -> str:
        if self.case.batch >= 16:
            return BATCHED
        return SINGLE if self.case.batch == 1 and self.case.units <= 64 else OTHER


def scores(entries: Iterable[Results]) -> list[Score]:
    found = []
    for entry in entries:
        for kernel in KERNELS:
            timed = [r for r in entry["records"] if r["kernel"] == kernel and "seconds" in r]
            ours = [r["seconds"] for r in timed if r["player"] == OURS]
            best = min((r for r in timed if r["player"] != OURS), key=lambda r: r["seconds"], default=None)
            if ours and best:
                case = Case(**entry["case"])
                found.append(Score(case, kernel, ours[0], best["seconds"], best["player"], best["form"]))
    return found


def failures(entries: Iterable[Results]) -> list[str]:
    return [
        f"{Case(**entry['case'])}: {r['player']} {r['kernel']} {r['form']}: {r['error'].strip()}"
        for entry in entries
        for r in entry["records"]
        if "error" in r
    ]


def case_lines(entry: Results) -> list[str]:
    return [
        f"  {TITLES[s.kernel]:<13}{s.ours * 1e6:>10.1f} µs {s.theirs * 1e6:>10.1f} µs {s.ratio:>7.2f}x"
        f"  {s.peer}: {s.form}"
        for s in scores([entry])
    ] + [f"  FAILED {failure}" for failure in failures([entry])]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def mean_text(ratios: Sequence[float]) -> str:
    return f"{geometric_mean(ratios):.2f}x" if ratios else "-"


def worst_text(among: Iterable[Score]) -> str:
    worst = min(among, key=lambda s: s.ratio, default=None)
    return f"{worst.ratio:.2f}x ({TITLES[worst.kernel]}, {worst.case})" if worst else "-"


def product_costs(among: Sequence[Score]) -> list[float]:
    """rnngen's H v in units of its own gradient, case by case."""
    gradients = {str(s.case): s.ours for s in among if s.kernel == "gradient"}
    return [s.ours / gradients[str(s.case)] for s in among if s.kernel == "hvp" and str(s.case) in gradients]


def summary(results: Results) -> str:
    every, means, extremes = scores(results["cases"]), [], []
    for group in GROUPS:
        if among := [s for s in every if s.group == group]:
            count = len({str(s.case) for s in among})
            means.append(
                [group, str(count), *(mean_text([s.ratio for s in among if s.kernel == k]) for k in KERNELS)]
            )
            costs = product_costs(among)
            extremes.append(
                [
                    group,
                    worst_text(s for s in among if s.kernel in HEADLINE),
                    worst_text(s for s in among if s.kernel not in HEADLINE),
                    f"{geometric_mean(costs):.2f} (at most {max(costs):.2f})" if costs else "-",
                ]
            )
    parts = [
        "The fastest peer's time over rnngen's, on one core, as geometric means:",
        table(["", "cases", *TITLES.values()], means),
        table(
            ["", "worst of forward, gradient, H v", "worst of the rest", "rnngen's H v / gradient"], extremes
        ),
    ]
    if results["reused_peers"]:
        parts.insert(0, f"**For tuning only: the peers' times are from a run of {results['reused_peers']}.**")
    if failed := failures(results["cases"]):
        parts.append(f"**Forms that failed, and are left out of these figures: {len(failed)}.**")
    return "\n\n".join(parts)


def markdown(results: Results) -> str:
    rows = []
    for entry in results["cases"]:
        texts = {s.kernel: f"{s.ours * 1e6:.1f}, **{s.ratio:.1f}x** {s.peer}" for s in scores([entry])}
        rows.append([str(Case(**entry["case"])), *(texts.get(kernel, "-") for kernel in KERNELS)])
    skips = Counter(
        (r["player"], r["form"], r["skipped"])
        for e in results["cases"]
        for r in e["records"]
        if "skipped" in r
    )
    versions = {
        player: ", ".join(f"{name} {version}" for name, version in parts.items())
        for player, parts in results["versions"].items()
    }
    parts = [
        "# Kernel benchmark",
        summary(results),
        "## Cases",
        "rnngen's microseconds per call, then its lead over the fastest peer. Large Jacobians are left out.",
        table(["case", *TITLES.values()], rows),
        "## Forms left out",
        table(["peer", "form", "why", "times"], ([*key, str(n)] for key, n in sorted(skips.items()))),
        "## Set-up",
        table(["", ""], ([name, str(value)] for name, value in (results["setup"] | versions).items())),
    ]
    if failed := failures(results["cases"]):
        parts += ["## Failures", *(f"```\n{failure}\n```" for failure in failed)]
    return "\n\n".join(parts) + "\n"


def chart(results: Results, path: Path) -> None:
    """One row per case and one mark per kernel, grouped as in the summary."""
    from matplotlib.figure import Figure

    every = [s for s in scores(results["cases"]) if s.kernel != "simulate"]
    groups = {group: among for group in GROUPS if (among := [s for s in every if s.group == group])}
    if not groups:
        return
    heights = [len({str(s.case) for s in among}) + 1 for among in groups.values()]
    figure = Figure(figsize=(10, 1.2 + 0.22 * sum(heights) + 0.35 * len(groups)), layout="constrained")
    panels = figure.subplots(len(groups), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    marks = {}
    for axes, (group, among) in zip(panels, groups.items(), strict=True):
        rows = list(dict.fromkeys(str(s.case) for s in sorted(among, key=lambda s: s.case.units)))
        for i, (kernel, marker) in enumerate(zip(KERNELS, "osD^x", strict=False)):
            if points := [(s.ratio, rows.index(str(s.case))) for s in among if s.kernel == kernel]:
                marks[TITLES[kernel]] = axes.scatter(
                    *zip(*points, strict=True), s=26, marker=marker, color=f"C{i}", alpha=0.85, zorder=2
                )
        axes.set_yticks(range(len(rows)), rows, fontsize=8)
        axes.set_ylim(len(rows) - 0.3, -0.7)
        axes.set_title(group, loc="left", fontsize=10)
        axes.axvline(1, color="black", linewidth=1)
        axes.grid(color="0.9")
    panels[-1].set_xscale("log", base=2)
    panels[-1].xaxis.set_major_formatter("{x:g}x")
    note = " (peers from an earlier run)" if results["reused_peers"] else ""
    panels[-1].set_xlabel(f"fastest peer's time / rnngen's, on one core{note}")
    figure.legend(marks.values(), marks, loc="outside upper right", ncols=len(marks), frameon=False)
    figure.savefig(path, dpi=130)
