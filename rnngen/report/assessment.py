"""`assess`, which scores a model on its training and test records."""

from copy import copy
from typing import Any

from rnngen.data import Columns, Record, read_records
from rnngen.errors import OptionError, ReportedWarning, warn
from rnngen.files import PathLike, write_text
from rnngen.model import Model
from rnngen.optim import options
from rnngen.report import text
from rnngen.report.arx_search import fit_arx
from rnngen.report.baseline import linear_model
from rnngen.report.cautions import score_warnings
from rnngen.report.contents import ReportContents
from rnngen.report.scores import Comparison, compare, conformed, inits_for, require_samples_after, short_name
from rnngen.report.set_aside import without_set_aside
from rnngen.sampling.rates import time_option
from rnngen.sampling.record import by_source


class Assessment(ReportContents):
    """`str` gives the terminal's report. The training records are scored together, and each test alone."""

    def __str__(self) -> str:
        return text.summary(self)

    def html(self) -> str:
        from rnngen.report.page import render

        return render(self)

    def save(self, path: PathLike) -> None:
        """Writes one self-contained HTML page."""
        write_text(path, self.html())


def assess(
    model: Model,
    data: Any = None,
    test: Any = None,
    *,
    inputs: Columns = None,
    outputs: Columns = None,
    init: int | None = None,
    linear: Model | bool = True,
    **reading: Any,
) -> Assessment:
    """Scores a model on its training `data` and on `test`: files, DataFrames, dicts or lists of them.

    The first `init` outputs of a record set its state. `linear` is the model to compare with: True fits
    one to `data`, as is always done for an ARX model. `reading` takes the options of `read_records`.
    """
    if not isinstance(model, Model):
        raise OptionError(f"assess takes a model, as from fit or load, not {type(model).__name__}")
    if data is None and test is None:
        raise OptionError("assess needs measurements: give data, test or both")
    init = None if init is None else options.count("init", init, least=0)
    training, tests = (_records(model, sources, inputs, outputs, reading) for sources in (data, test))
    require_samples_after(init or 0, tests)
    baseline = linear if isinstance(linear, Model) else None
    if linear is True and training:
        baseline = linear_model(model, training)
    if rival := copy(baseline):
        rival.input_range = None  # Its warning would repeat the model's, and pass for it.
    believed = without_set_aside(model, training)
    arx = fit_arx(believed) if believed else None

    def comparisons(name: str, records: list[Record]) -> list[Comparison]:
        inits = inits_for(records, init)
        modes = (True, False) if model.reads_targets else (False,)
        return [compare(name, model, records, inits, one_step, rival, arx) for one_step in modes if records]

    sources = by_source(tests)
    labels = ["test"] if len(sources) == 1 else [f"test {n + 1}" for n in range(len(sources))]
    trained = comparisons("training", believed)
    tested = [
        comparison
        for label, records in zip(labels, sources, strict=True)
        for comparison in comparisons(f"{label} ({short_name(records[0])})", records)
    ]
    assessment = Assessment(model, baseline, trained, tested, arx, training, tests)
    for warning in score_warnings(assessment):
        warn(warning, ReportedWarning)
    return assessment


def _records(model: Model, sources: Any, inputs: Columns, outputs: Columns, reading: Any) -> list[Record]:
    listed = [] if sources is None else list(sources) if isinstance(sources, list | tuple) else [sources]
    if not all(isinstance(each, Record) for each in listed):
        listed = read_records(
            listed,
            model.input_names if inputs is None else inputs,
            model.output_names if outputs is None else outputs,
            **reading | {"time": time_option(reading.get("time"), model.time_step)},
        )
    return [conformed(record, model.input_names, model.output_names, model.time_step) for record in listed]
