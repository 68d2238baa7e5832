"""Finds whether a spec reads the measured outputs, as teacher forcing does."""

from collections.abc import Iterable

from rnngen.spec.graph import reached
from rnngen.spec.model import Expr, Spec, Target


def outputs_read_targets(spec: Spec) -> bool:
    """Whether an output depends on a target, at once or later."""
    return _depends_on_target(spec, ())


def reads_targets(spec: Spec) -> bool:
    """Whether an output depends on a target, or a loss of the spec's own does."""
    return _depends_on_target(spec, spec.losses.values())


def _depends_on_target(spec: Spec, losses: Iterable[Expr]) -> bool:
    values = {equation.name: equation.value for equation in spec.equations}
    roots = [*losses, *(values[name] for name in spec.outputs)]
    return any(isinstance(node, Target) for node in reached(roots, values))
