"""What a report is made from, in the terminal and on the page."""

from dataclasses import dataclass, field
from functools import cached_property

from rnngen.data import Record
from rnngen.model import Model
from rnngen.report.arx import ArxModel
from rnngen.report.behaviour import Behaviour, behaviour_of
from rnngen.report.scores import Comparison


@dataclass(frozen=True, eq=False)
class ReportContents:
    model: Model
    linear: Model | None
    training: list[Comparison]
    tests: list[Comparison]
    arx: ArxModel | None = None
    training_records: list[Record] = field(default_factory=list, repr=False)  # as given, with every sample
    test_records: list[Record] = field(default_factory=list, repr=False)

    @property
    def comparisons(self) -> list[Comparison]:
        return self.training + self.tests

    @cached_property
    def behaviour(self) -> Behaviour | None:
        """None for a series, which has no input to respond to."""
        if not self.model.input_names:
            return None
        return behaviour_of(self.model, self.training_records or self.test_records)
