"""`assess`: takes a model with its training and test data; gives what the reports show."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rnngen.data import Columns, Record, read_records
from rnngen.errors import OptionError
from rnngen.files import PathLike, write_text
from rnngen.fitting import Model
from rnngen.optim import options
from rnngen.report import text
from rnngen.report.baseline import linear_model
from rnngen.report.scores import (
    Comparison,
    compare,
    require_like,
    require_samples_after,
    short_name,
    usual_init,
)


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
) -> Assessment:
    """`data` (the training records) and `test` are files, DataFrames or dicts of columns, or lists of them.

    The first `init` outputs of a record set its state. `linear` is the model to compare with: True fits
    one to `data`.
    """
    if not isinstance(model, Model):
        raise OptionError(f"assess takes a model, as from fit or load, not {type(model).__name__}")
    if data is None and test is None:
        raise OptionError("assess needs measurements: give data, test or both")
    init = None if init is None else options.count("init", init, least=0)
    training, tests = (_records(model, sources, inputs, outputs) for sources in (data, test))
    for record in tests:
        require_samples_after(init or 0, record)
    baseline = linear if isinstance(linear, Model) else None
    if linear is True and training:
        baseline = linear_model(model, training)

    def comparisons(name: str, records: list[Record]) -> list[Comparison]:
        lengths = [len(record.u) for record in records]
        inits = [usual_init(length) if init is None or init >= length else init for length in lengths]
        modes = (True, False) if model.reads_targets else (False,)
        return [compare(name, model, records, inits, one_step, baseline) for one_step in modes if records]

    labels = ["test"] if len(tests) == 1 else [f"test {n + 1}" for n in range(len(tests))]
    return Assessment(
        model,
        baseline,
        comparisons("training", training),
        [
            comparison
            for label, record in zip(labels, tests, strict=True)
            for comparison in comparisons(f"{label} ({short_name(record)})", [record])
        ],
    )


def _records(model: Model, sources: Any, inputs: Columns, outputs: Columns) -> list[Record]:
    listed = [] if sources is None else list(sources) if isinstance(sources, list | tuple) else [sources]
    if not all(isinstance(each, Record) for each in listed):
        listed = read_records(
            listed,
            model.input_names if inputs is None else inputs,
            model.output_names if outputs is None else outputs,
        )
    for record in listed:
        require_like(record, len(model.input_names), len(model.output_names), model.sample_time)
    return listed
