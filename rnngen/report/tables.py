"""The tables and sentences that the terminal's report and the HTML page share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rnngen.model import Model
from rnngen.report.scores import Comparison, Scores
from rnngen.spec.model import Parameter

# A larger parameter is a network's matrix, whose entries mean little one by one.
MOST_LISTED_ENTRIES = 16
_ENDINGS = {
    "converged": "the error levelled off",
    "validation": "more training did not help on held-out data",
    "time_limit": "the time limit was reached",
    "max_iter": "the iterations ran out",
    "interrupted": "interrupted, so this is the best model so far",
}


@dataclass(frozen=True)
class ReportTable:
    """The first `labels` columns hold words, and the others numbers."""

    header: list[str]
    rows: list[list[str]]
    labels: int


def title(comparison: Comparison, model: Model) -> str:
    mode = ", one step ahead" if comparison.one_step else ", free run" if model.reads_targets else ""
    return comparison.name + mode


def score_table(model: Model, comparisons: Sequence[Comparison]) -> ReportTable:
    beside = any(comparison.linear is not None for comparison in comparisons)
    header = ["record", "output", "RMSE", "NRMSE", "fit %"]
    rows = [
        [title(comparison, model), name, *score_cells(comparison.scores, column)]
        + score_cells(comparison.linear_scores, column) * beside
        for comparison in comparisons
        for column, name in enumerate(model.output_names)
    ]
    return ReportTable(header + ["linear RMSE", "linear NRMSE", "linear fit %"] * beside, rows, 2)


def score_cells(scores: Scores | None, column: int) -> list[str]:
    if scores is None or math.isnan(scores.rmse[column]):
        return ["-"] * 3
    if math.isinf(scores.rmse[column]):
        return ["diverged", "-", "-"]
    rmse, nrmse, fit = scores.rmse[column], scores.nrmse[column], scores.fit[column]
    if math.isnan(nrmse):
        return [f"{rmse:#.4g}", "-", "-"]
    return [f"{rmse:#.4g}", f"{nrmse:#.4g}", f"{fit:.2f}" if fit > -1e5 else f"{fit:.3g}"]


def scoring_note(comparisons: Sequence[Comparison], linear: Model | None) -> str:
    inits = sorted({init for comparison in comparisons for init in comparison.inits})
    count = str(inits[0]) if len(inits) == 1 else f"{inits[0]} to {inits[-1]}"
    if all(comparison.one_step for comparison in comparisons):
        note = f"The first {count} samples are not scored."
    elif inits[-1]:
        note = f"The first {count} outputs of a record set its state, and are not scored."
    else:
        note = "The run starts from the model's saved state."
    if linear is not None:
        hurried = linear.training is not None and linear.training.reason in ("time_limit", "interrupted")
        states = linear.spec.sizes.get("nx", linear.spec.n_state)
        note += f" The linear model has {states} states{'; its fit was cut short' * hurried}."
    return note


def description(model: Model) -> str:
    spec = model.spec
    sizes = "".join(f"{name}={size}, " for name, size in spec.sizes.items() if name not in ("nu", "ny"))
    source = ", ".join(model.input_names) or "its own past"
    return f"{', '.join(model.output_names)} from {source}: {sizes}{spec.n_weights} weights"


def training_note(model: Model) -> str:
    if (training := model.training) is None:
        return ""
    starts = f", the best of {training.starts} starts" * (training.starts > 1)
    return (
        f"Trained by {training.method} in {training.seconds:.1f} s with seed {training.seed}{starts}: "
        f"{_ENDINGS.get(training.reason, training.reason)}."
    )


def search_table(model: Model) -> ReportTable | None:
    trials = model.training.search if model.training else ()
    if len(trials) < 2:
        return None
    rows = [
        [
            ", ".join(f"{name}={size}" for name, size in sizes.items()),
            "chosen" * (sizes.items() <= model.spec.sizes.items()),
            f"{error:#.4g}",
        ]
        for sizes, error in trials
    ]
    return ReportTable(["sizes", "", "validation error (scaled)"], rows, 2)


def parameter_table(model: Model) -> ReportTable | None:
    """A grey box's parameters, an entry a row."""
    if not model.spec.physical:
        return None
    values, errors = model.parameters, model.standard_errors
    rows = []
    for parameter in model.spec.parameters:
        if parameter.size > MOST_LISTED_ENTRIES:
            rows.append([parameter.name, f"{parameter.size} entries", "", ""])
            continue
        for index in np.ndindex(parameter.shape):
            value = float(values[parameter.name][index])
            error = math.nan if errors is None else float(errors[parameter.name][index])
            label = parameter.name + (str(list(index)) if index else "")
            rows.append([label, f"{value:.6g}", *_error_cells(parameter, value, error)])
    return ReportTable(["parameter", "value", "standard error", "remark"], rows, 1)


def _error_cells(parameter: Parameter, value: float, error: float) -> list[str]:
    if parameter.fixed:
        return ["-", "fixed"]
    shown = "-" if math.isnan(error) else "unknown" if math.isinf(error) else f"{error:.2g}"
    if any(math.isclose(value, bound, rel_tol=1e-6) for bound in (parameter.lower, parameter.upper)):
        return [shown, "at its bound"]
    return [shown, f"± {100 * error / abs(value):.3g} %" if value and math.isfinite(error) else ""]


def warnings(model: Model, comparisons: Sequence[Comparison]) -> list[str]:
    return [*(model.training.warnings if model.training else ()), *score_warnings(model, comparisons)]


def score_warnings(model: Model, comparisons: Sequence[Comparison]) -> list[str]:
    found = []
    for comparison in comparisons:
        ours, linear = comparison.scores.rmse, comparison.linear_scores
        for column, name in enumerate(model.output_names):
            if math.isinf(ours[column]):
                found.append(f"{name} diverges on {title(comparison, model)}")
            elif linear is not None and ours[column] > 1.1 * linear.rmse[column]:
                found.append(f"the linear model predicts {name} better on {title(comparison, model)}")
    return found
