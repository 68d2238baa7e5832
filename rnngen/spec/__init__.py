"""The spec language: reads a model's equations from TOML, and checks them."""

from collections.abc import Mapping
from os import PathLike

from rnngen.spec.assemble import parse
from rnngen.spec.editing import with_delays
from rnngen.spec.model import Spec
from rnngen.spec.source import builtin_names, source_of

__all__ = ["Spec", "builtin_names", "load", "parse", "source_of", "with_delays"]


def load(
    spec: str | PathLike[str], sizes: Mapping[str, int] | None = None, sample_time: float | None = None
) -> Spec:
    """Check a built-in or a spec file. `sizes` and `sample_time` override the spec's own."""
    return parse(*source_of(spec), sizes, sample_time)
