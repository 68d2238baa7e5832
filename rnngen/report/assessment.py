"""`assess`, which scores a model on its training and test records."""

from dataclasses import dataclass
from typing import Any

from rnngen.data import Columns, Record, read_records
from rnngen.errors import OptionError, ReportedWarning, warn
from rnngen.files import PathLike, write_text
from rnngen.model import Model
from rnngen.optim import options
from rnngen.report import tables, text
from rnngen.report.baseline import linear_model
from rnngen.report.scores import Comparison, compare, conformed, inits_for, require_samples_after, short_name
from rnngen.sampling.rates import time_option
from rnngen.sampling.record import by_source


@dataclass(frozen=True, eq=False)
class Assessment:
    """`str` gives the terminal's report. The training records are scored together, and each test alone."""

    model: Model
    linear: Model | None
    training: list[Comparison]
    tests: list[Comparison]

    def __str__(self) -> str:
        return text.summary(self.model, self.linear, self.training + self.tests)

    def html(self) -> str:
        from rnngen.report.page import render

        return render(self.model, self.linear, self.training, self.tests)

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
    one to `data`. `reading` takes the options of `read_records`, such as `time`.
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

    def comparisons(name: str, records: list[Record]) -> list[Comparison]:
        inits = inits_for(records, init)
        modes = (True, False) if model.reads_targets else (False,)
        return [compare(name, model, records, inits, one_step, baseline) for one_step in modes if records]

    sources = by_source(tests)
    labels = ["test"] if len(sources) == 1 else [f"test {n + 1}" for n in range(len(sources))]
    trained = comparisons("training", training)
    tested = [
        comparison
        for label, records in zip(labels, sources, strict=True)
        for comparison in comparisons(f"{label} ({short_name(records[0])})", records)
    ]
    for warning in tables.score_warnings(model, trained + tested):
        warn(warning, ReportedWarning)
    return Assessment(model, baseline, trained, tested)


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
