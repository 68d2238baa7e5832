"""A sweep: one pass over a sequence, forwards or backwards in time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from rnngen.ir import build
from rnngen.ir.node import Node
from rnngen.ir.step import FORWARD, Step
from rnngen.spec.model import Memory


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


@dataclass(frozen=True, eq=False)
class Sweep:
    name: str  # which its windows carry
    step: Step
    memories: tuple[Memory, ...]
    writes: tuple[Write, ...]
    signals: Mapping[str, Node]  # what it makes of each named signal: the value, the tangent or the adjoint
    result: Node | None = None  # one value for the call, made of totals
    output: Node | None = None  # one value for each step
    backwards: bool = False
    reads: tuple[str, ...] = ()  # the sweeps that run before it, whose values it may use
    variables: tuple[Node, ...] = ()  # of a linearised sweep: the sources that hold its direction

    @property
    def roots(self) -> list[Node]:
        return [write.value for write in self.writes] + [node for node in (self.output, self.result) if node]

    @property
    def state_and_output(self) -> Node:
        """Of a forward sweep: the flat state that a step leaves, and then its output."""
        parts = []
        for write in self.writes:
            memory = write.memory
            older = (
                [build.window(self.name, memory.name, memory.size, 1, memory.depth - 1)]
                if memory.depth > 1
                else []
            )
            parts += [*older, write.value]
        return build.concat([*parts, *filter(None, [self.output])])

    def mapped(self, change: Callable[[Node], Node]) -> Sweep:
        return replace(
            self,
            writes=tuple(replace(write, value=change(write.value)) for write in self.writes),
            result=self.result and change(self.result),
            output=self.output and change(self.output),
        )


def forward_sweep(step: Step, output: Node | None = None) -> Sweep:
    """The spec's own recursion. It gives `output` at each step, or else the loss of the whole call."""
    memories = step.spec.memories
    writes = tuple(Write(memory, step.signals[memory.name]) for memory in memories)
    loss = None if output else build.sum_of(build.total(step.loss))
    return Sweep(FORWARD, step, memories, writes, step.signals, loss, output)
