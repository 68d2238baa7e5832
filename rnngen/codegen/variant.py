"""What decides a generated file besides its spec. Light to import: a cache hit needs only this."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from rnngen.codegen.target import CodeTarget, Lanes, Past, Weights

KERNELS = ("simulate", "gradient", "hvp", "gnvp", "jacobian")

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the templates inside the package; a checkout has them beside it.
_CHECKOUT = PACKAGE.parent / "templates"
TEMPLATES = _CHECKOUT if (_CHECKOUT / "kernels.c.j2").exists() else PACKAGE / "templates"


@dataclass(frozen=True)
class Variant:
    dtype: str
    kernels: tuple[str, ...]  # `gradient` includes the value
    batch: bool = False  # a vector's lanes are sequences, not units
    train_state: bool = False  # derivatives by the initial state too
    complete: bool = False  # no target is missing, so no output stands in for one
    free_only: bool = False  # v, the gradient and J leave out the fixed parameters

    @property
    def target(self) -> CodeTarget:
        return CodeTarget(
            self.dtype, Lanes.SEQUENCES if self.batch else Lanes.UNITS, Weights.PREPARED, Past.TAPE
        )


@dataclass(frozen=True)
class Source:
    code: str
    header: str
    declarations: str  # the header's types and functions, without the preprocessor
