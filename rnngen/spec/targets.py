"""Finds whether a spec reads the measured outputs, as teacher forcing does."""

from collections.abc import Iterable

from rnngen.spec.graph import operands_of, topological_order
from rnngen.spec.model import Expr, Name, Spec, Taps, Target


def outputs_read_targets(spec: Spec) -> bool:
    """Whether an output depends on a target, at once or later."""
    return _depends_on_target(spec, ())


def reads_targets(spec: Spec) -> bool:
    """Whether an output depends on a target, or a loss of the spec's own does."""
    return _depends_on_target(spec, spec.losses.values())


def _depends_on_target(spec: Spec, losses: Iterable[Expr]) -> bool:
    unseen = {equation.name: equation.value for equation in spec.equations}
    pending = [*losses, *(unseen.pop(name) for name in spec.outputs)]
    while pending:
        nodes = topological_order(pending, operands_of)
        if any(isinstance(node, Target) for node in nodes):
            return True
        pending = [unseen.pop(x.name) for x in nodes if isinstance(x, Name | Taps) and x.name in unseen]
    return False
