"""Decides which sweeps each public function runs, and how much tape each sweep gets.

The templates in drivers/ print these decisions. They reach all working memory through the C pointer `a`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rnngen.codegen import tree
from rnngen.codegen.kernels.sweeps import SweepCode
from rnngen.codegen.tree import CFunction, Expression, Statement
from rnngen.ir.step import FORWARD
from rnngen.ir.sweep import Sweep


@dataclass(frozen=True)
class ScheduledSweep:
    """A sweep of the objective. Tapes count in blocks: a segment is what stays between two checkpoints."""

    code: SweepCode
    shared: bool  # other sweeps read its tape
    train_state: bool

    @property
    def is_tangent(self) -> bool:
        return bool(self.code.sweep.reads) and not self.code.sweep.backwards

    @property
    def reusable(self) -> bool:
        """Whether later calls at the same weights can read its tape, which may then stay for every block."""
        return self.shared and not self.is_tangent

    @property
    def first_state(self) -> str:
        if self.is_tangent:
            return "job->state_direction" if self.train_state else "NULL"
        return "NULL" if self.code.sweep.backwards else "job->state"

    @property
    def name(self) -> str:
        return self.code.name

    @property
    def flag(self) -> str:
        return f"RUN_{self.name.upper()}"

    @property
    def times_blocks(self) -> str:
        """What follows the size of one block, to make that of its tape."""
        if self.reusable:
            return f" * (a->resident ? all : {1 if self.code.sweep.backwards else 'a->segment'})"
        return "" if self.code.sweep.backwards else " * a->segment"

    @property
    def plus_block(self) -> str:
        """What follows its tape, to reach block `turn` of a segment, in a group that starts at `slot`."""
        block = "(slot + turn)" if self.reusable else "turn"
        if self.code.sweep.backwards:
            block = "(a->resident ? slot + turn : 0)" * self.reusable
        return block and f" + {block} * {self.name.upper()}_TAPE"


class ObjectiveSchedule:
    """`kernels` names the sweep that gives each public function's result."""

    def __init__(self, codes: Mapping[str, SweepCode], kernels: Mapping[str, str], train_state: bool) -> None:
        needs = {kernel: (*codes[last].sweep.reads, last) for kernel, last in kernels.items()}
        used = [code for name, code in codes.items() if any(name in names for names in needs.values())]
        read = {name for code in used for name in code.sweep.reads}
        self.sweeps = [ScheduledSweep(code, code.name in read, train_state) for code in used]
        self.rising = [s for s in self.sweeps if not s.code.sweep.backwards]
        self.falling = [s for s in self.sweeps if s.code.sweep.backwards]
        self.tapes_in_use = {
            FORWARD,
            *(parameter.name for code in used for parameter in code.block.parameters),
        }
        flags = {kernel: [s.flag for s in self.sweeps if s.name in names] for kernel, names in needs.items()}
        self.products = {kernel: " | ".join(runs) for kernel, runs in flags.items() if kernel != "gradient"}


class JacobianLayout:
    """`memories` has each one's first seed, its first row of S, and the count of its rows that only age."""

    def __init__(self, local: Sweep) -> None:
        self.memories = []
        self.seeds = self.moving = 0
        for memory in local.memories:
            self.memories.append((memory, self.seeds, self.moving, (memory.depth - 1) * memory.size))
            self.seeds += memory.size
            self.moving += memory.n_state


def driver_call(code: SweepCode, function: CFunction, **others: str) -> Sequence[Statement]:
    """A driver's call of one of a sweep's functions, unless there is nothing to prepare or finish.

    `others` names more arguments.
    """
    own = {part: f"a->{code.name}.{part}" for part in ("shared", "state")}
    totals = {f"{name}_totals": f"a->{name}.totals" for name in (code.name, *code.sweep.reads)}
    texts = {name: f"a->{name}" for name in ("w", "v", "scratch")} | own | totals | others
    arguments: dict[str, Expression] = {name: tree.pointer(text) for name, text in texts.items()}
    return [function.call(**arguments)] if function.body or function is code.block else []
