"""A sweep: one pass over a sequence, forwards or backwards in time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from rnngen.ir.node import Node
from rnngen.spec.model import Memory

SIMULATE, FORWARD, TANGENT = "simulate", "forward", "tangent"
BACKWARD, CURVATURE, GAUSS, LOCAL = "backward", "curvature", "gauss", "local"
# The source that holds the adjoint of the residuals in the local sweep.
SEED = "seed"


@dataclass(frozen=True)
class Write:
    """What a step leaves in a memory, from lag `last` to lag `first`.

    A forward sweep sets lag 0. A backward sweep adds to earlier steps, and finds at lag 0 what the
    later steps have added.
    """

    memory: Memory
    value: Node
    first: int = 0
    last: int = 0


@dataclass(frozen=True)
class Sweep:
    name: str
    memories: tuple[Memory, ...]
    writes: tuple[Write, ...]
    result: Node | None = None  # one value for the call, made of totals
    output: Node | None = None  # one value for each step
    backwards: bool = False
    reads: tuple[str, ...] = ()  # the sweeps that run before it, whose values it may use

    @property
    def roots(self) -> list[Node]:
        return [write.value for write in self.writes] + [node for node in (self.output, self.result) if node]

    def mapped(self, change: Callable[[Node], Node]) -> Sweep:
        return replace(
            self,
            writes=tuple(replace(write, value=change(write.value)) for write in self.writes),
            result=self.result and change(self.result),
            output=self.output and change(self.output),
        )
