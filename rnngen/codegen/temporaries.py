"""Takes the sizes of arrays that last one step; gives their places and C declarations."""

from __future__ import annotations

from dataclasses import dataclass, field

from rnngen.codegen.places import MOST_LANES, Place, padded


@dataclass
class Temporaries:
    """Arrays go on the stack while it has room, and then behind the C pointer `scratch`."""

    room: int = 1024  # on the stack, in elements
    largest: int = 128  # of one array there
    most_lanes: int = MOST_LANES
    cleared: bool = False  # the lanes past an array's end start at zero
    declarations: list[str] = field(default_factory=list)
    stack: int = 0  # elements taken
    scratch: int = 0  # reals taken

    def on_stack(self, name: str, size: int, wide: bool) -> Place | None:
        if size > min(self.room - self.stack, self.largest):
            return None
        self.stack += size
        clearing = f" clear_tail({name}, {size});" * self.cleared
        self.declarations.append(f"TEMPORARY({name}, {size}{' * LANES' * wide});{clearing}")
        return Place(name, wide)

    def array(self, name: str, size: int, wide: bool = False) -> Place:
        if place := self.on_stack(name, size, wide):
            return place
        self.declarations.append(f"real *const {name} = scratch + {self.scratch};")
        self.scratch += size * self.most_lanes if wide else padded(size, self.most_lanes) + self.most_lanes
        return Place(name, wide)
