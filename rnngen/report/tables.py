"""The tables and sentences that the terminal's report and the HTML page share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rnngen.data import Record
from rnngen.model import Model
from rnngen.report.arx import ArxModel
from rnngen.report.contents import ReportContents
from rnngen.report.scores import Comparison, Scores, short_name
from rnngen.report.set_aside import place_of, set_aside_by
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

    def columns(self, chosen: Sequence[int]) -> "ReportTable":
        header, *rows = ([row[n] for n in chosen] for row in (self.header, *self.rows))
        return ReportTable(header, rows, sum(n < self.labels for n in chosen))


def title(comparison: Comparison, model: Model) -> str:
    mode = ", one step ahead" if comparison.one_step else ", free run" if model.reads_targets else ""
    return comparison.name + mode


def score_table(model: Model, comparisons: Sequence[Comparison]) -> ReportTable:
    """The baselines get one column each, of the score that such data is usually judged by."""
    audio = all(comparison.audio for comparison in comparisons)
    own, usual = ["RMSE", "NRMSE", "fit %"] + ["ESR"] * audio, "ESR" if audio else "RMSE"
    baselines = [label for label in ("linear", "ARX") if any(label in c.baseline_scores for c in comparisons)]
    rows = [
        [title(comparison, model), name]
        + [score_cells(comparison.scores, column)[score] for score in own]
        + [score_cells(comparison.baseline_scores.get(label), column)[usual] for label in baselines]
        for comparison in comparisons
        for column, name in enumerate(model.output_names)
    ]
    return ReportTable(["record", "output", *own, *(f"{label} {usual}" for label in baselines)], rows, 2)


def assessment_table(contents: ReportContents) -> ReportTable:
    """With the held-out rows after the training rows that they compare with."""
    model = contents.model
    table = score_table(model, contents.comparisons)
    if (scores := _held_out(contents)) is None:
        return table
    label = "held out" + ", one step ahead" * model.reads_targets
    held = [
        [label, name, *(score_cells(scores, column).get(score, "-") for score in table.header[2:])]
        for column, name in enumerate(model.output_names)
    ]
    after = len(held) * bool(contents.training)
    return replace(table, rows=table.rows[:after] + held + table.rows[after:])


def _held_out(contents: ReportContents) -> Scores | None:
    """The model keeps only the RMSE, so the others are relative to all the training outputs."""
    training = contents.model.training
    if training is None or training.validation_rmse is None:
        return None
    if contents.training:
        return contents.training[0].scores_for(training.validation_rmse)
    return Scores(training.validation_rmse, *np.full((2, len(training.validation_rmse)), np.nan))


def score_cells(scores: Scores | None, column: int) -> dict[str, str]:
    cells = dict.fromkeys(("RMSE", "NRMSE", "fit %", "ESR"), "-")
    if scores is None:
        return cells
    if math.isinf(scores.rmse[column]):
        return cells | {"RMSE": "diverged", "ESR": "diverged"}
    for name, values in zip(cells, (scores.rmse, scores.nrmse, scores.fit, scores.esr), strict=True):
        if not math.isnan(value := values[column]):
            cells[name] = format(value, "#.4g" if name != "fit %" else ".2f" if value > -1e5 else ".3g")
    return cells


def scoring_note(comparisons: Sequence[Comparison]) -> str:
    count = _span([init for comparison in comparisons for init in comparison.inits])
    if all(comparison.one_step for comparison in comparisons):
        return f"The first {count} samples are not scored."
    if count != "0":
        return f"The first {count} outputs of a record set its state, and are not scored."
    return "The run starts from the model's saved state."


def assessment_notes(contents: ReportContents) -> list[str]:
    model, linear = contents.model, contents.linear
    notes = [scoring_note(contents.comparisons)]
    if model.training and model.training.validation_rmse is None:
        notes.append("No data was held out, so only a test record can show the error on new data.")
    elif model.training:
        notes.append(
            "The held-out error is on a part of the training data, before the model was trained on it."
        )
    if count := sum(bool(place_of(entry, model, contents.training_records)) for entry in set_aside_by(model)):
        notes.append(f"The training scores leave out {count:,} value{'s' * (count > 1)} that fit set aside.")
    if linear is not None:
        hurried = linear.training is not None and linear.training.reason in ("time_limit", "interrupted")
        states = linear.spec.sizes.get("nx", linear.spec.n_state)
        notes.append(f"The linear model has {states} states{'; its fit was cut short' * hurried}.")
    if contents.arx is not None:
        notes.append(_arx_note(contents.arx))
    return notes


def _arx_note(arx: ArxModel) -> str:
    outputs, inputs = (_span([len(getattr(e, part)) for e in arx.equations]) for part in ("feedback", "taps"))
    lags = f"{outputs} lags of the output" + f" and {inputs} of each input" * bool(
        len(arx.input_scaling.scale)
    )
    drifts = any(equation.radius >= 1 for equation in arx.equations)
    return f"The ARX model is a least-squares fit to {lags}{'; it is not quite stable' * drifts}."


def _span(counts: Sequence[int]) -> str:
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def findings(model: Model) -> list[str]:
    sentences = model.training.findings if model.training else ()
    return [sentence + "." * (not sentence.endswith(".")) for sentence in sentences]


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


def set_aside_table(model: Model, records: Sequence[Record]) -> ReportTable | None:
    rows = []
    for entry in set_aside_by(model):
        source, row = f"record {entry.record + 1}", "-"
        if place_of(entry, model, records):
            record = records[entry.record]
            index = entry.sample if record.rows is None else record.rows[entry.sample]
            source, row = f"{source} ({short_name(record)})", str(index + 1) if index >= 0 else "-"
        rows.append([source, entry.column, str(entry.sample + 1), row, f"{entry.value:.6g}"])
    return ReportTable(["record", "column", "sample", "data row", "value"], rows, 2) if rows else None
