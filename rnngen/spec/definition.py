"""A signal's equation before its shape is known."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rnngen.spec.document import Place
from rnngen.spec.recipe import Recipe


@dataclass(frozen=True)
class Definition:
    """`sized_as` names the signal whose declared size it must have. `renamed` redirects undelayed reads."""

    recipe: Recipe
    text: str
    place: Place
    sized_as: str
    renamed: Mapping[str, str] = field(default_factory=dict)

    def needs(self) -> list[str]:
        """The signals whose value at this same step it reads."""
        return [self.renamed.get(read.name, read.name) for read in self.recipe.references if read.first == 0]
