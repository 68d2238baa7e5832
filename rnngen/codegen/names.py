"""The names and comments of the generated C, which follow the spec's and those of `rnngen derive`."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from rnngen.codegen.prune import without_comments
from rnngen.codegen.tree import CFunction, FunctionCall
from rnngen.codegen.variant import TEMPLATES
from rnngen.derive.listing.equations import ListedEquation
from rnngen.derive.listing.notation import TEXT
from rnngen.derive.recursions import BACKWARD, CURVATURE, GAUSS, LOCAL, TANGENT
from rnngen.ir.node import DIRECTION, WEIGHTS, Node, Op, walk
from rnngen.ir.step import FORWARD, INPUT, INPUT_DIRECTION
from rnngen.ir.sweep import Sweep

_LONGEST_EQUATION, _LONGEST_STEM = 200, 32
_ROLES = dict.fromkeys((FORWARD, WEIGHTS, INPUT), "") | dict.fromkeys((TANGENT, INPUT_DIRECTION), "Psi")
_ROLES |= {DIRECTION: "V", BACKWARD: "delta", CURVATURE: "Psi delta", GAUSS: "gamma", LOCAL: "slope by"}
_JOINTS = {"mul": "times", "guard": "times", "add": "plus", "sub": "minus", "div": "over"}


@dataclass(frozen=True)
class Caption:
    """What the C says of a node: a name for it, and the equation that it computes. Either may be empty."""

    name: str
    equation: str = ""


def in_role(array: str, signal: str) -> str:
    """The name of what a sweep or a source holds for a signal, such as `Psi z`."""
    return f"{_ROLES.get(array, array)} {signal}" if array != signal else signal


def equation_text(listed: ListedEquation) -> str:
    equation = f"{TEXT.write(listed.symbol)} = {TEXT.write(listed.value)}"
    return textwrap.shorten(equation, _LONGEST_EQUATION, placeholder=" ...")


def captions_of(
    sweeps: Sequence[Sweep], listing: Iterable[ListedEquation] | None = None
) -> dict[Node, Caption]:
    """Names the sweeps' signals, with the equations of `listing` or else the spec's. A first name stays."""
    equations, spec = {}, sweeps[0].step.spec
    names = {
        node: in_role(s.name, name) for s in sweeps[::-1] for name, node in reversed([*s.signals.items()])
    }
    if listing is None:
        equations = {
            sweeps[0].signals[e.name]: f"{e.name} = {e.text}"
            for e in reversed(spec.equations)
            if e.text != e.name
        }
    for listed in listing or ():
        equations.setdefault(listed.node, equation_text(listed))
        if listed.symbol.kind == "error":
            names.setdefault(listed.node, f"error {listed.symbol.text}")
    nodes = (node for node in names | equations if node.args)
    return {node: Caption(names.get(node, ""), equations.get(node, "")) for node in nodes}


class Identifiers:
    """Hands out C identifiers. Each ends in its role, which keeps a user's name apart from all of C's."""

    def __init__(self) -> None:
        self._owners = dict.fromkeys(_words_of_templates(), "")
        self._counts: Counter[tuple[str, str]] = Counter()

    def fresh(self, stem: str, role: str, owner: str = "") -> str:
        """The name says its `owner` if another has the plain one."""
        stem = _identifier(stem)
        if owner and self._owners.get(f"{stem}_{role}", owner) != owner:
            stem = f"{stem}_for_{owner}"
        name = f"{stem}_{role}"
        while name in self._owners:
            self._counts[stem, role] += 1
            name = f"{stem}_{self._counts[stem, role] + 1}_{role}"
        self._owners[name] = owner
        return name


class Names(Identifiers):
    """The identifiers of a whole file, and what to call each node."""

    def __init__(self, captions: Mapping[Node, Caption], roots: Iterable[Node]) -> None:
        super().__init__()
        self.captions: dict[Node, Caption] = {}
        self.outlined: dict[FunctionCall, CFunction] = {}  # the functions that wrap one call each
        self._users: dict[Node, str] = {}
        self.add(captions, roots)

    def add(self, captions: Mapping[Node, Caption], roots: Iterable[Node]) -> None:
        self.captions = {**captions, **self.captions}
        for node in reversed(walk(roots)):
            if user := self._own(node) or self._users.get(node):
                self._users.update(dict.fromkeys(node.args, user))

    def stem(self, node: Node) -> str:
        """Its own name, or one from its operands, or else that of the nearest signal that has one."""
        if name := self._own(node):
            return name
        operands = [self._own(arg) for arg in node.args]
        if len(operands) == 1 and all(operands):
            return f"{node.name or ('sum' if node.size == 1 else 'padded')} {operands[0]}"
        joint = "times" if node.op is Op.PRODUCT else _JOINTS.get(node.name)
        if len(operands) == 2 and all(operands) and joint:
            return f" {joint} ".join(operands)
        user = self._users.get(node)
        while not user and node.args:
            user = next(filter(None, map(self._own, node.args)), "")
            node = node.args[0]
        return f"{user or 'constant'} term"

    def _own(self, node: Node) -> str:
        if node in self.captions and self.captions[node].name:
            return self.captions[node].name
        if node.op is Op.GATHER and (whole := self._own(node.args[0])):
            return f"{whole} {_selection(node)}"
        # The last value of x(k+1) is x.
        return in_role(node.name, node.label.removesuffix("(k+1)")) if node.label else ""


def _identifier(text: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    # The last word of a Greek letter's Unicode name is its own.
    spelled = (c if c.isascii() else f" {unicodedata.name(c, 'x').split()[-1].lower()} " for c in letters)
    name = "_".join(re.findall("[A-Za-z0-9]+", "".join(spelled).replace("(k+1)", " next")))
    return (name if name[:1].isalpha() else f"x_{name}")[:_LONGEST_STEM].rstrip("_")


def _selection(gather: Node) -> str:
    index, size = gather.indexes[0], gather.args[0].size
    strides = [stride for _, stride in index.axes or ()]
    if gather.size == size and index.injective:
        return "transposed" if len(strides) == 2 and strides[0] == 1 else "reordered"
    if len(strides) == 1 and strides[0] * gather.size == size:
        return f"column {index.start}"
    return "part" if index.injective else "repeated"


@cache
def _words_of_templates() -> frozenset[str]:
    code = without_comments("".join(path.read_text("utf-8") for path in TEMPLATES.rglob("*.[ch].j2")))
    return frozenset(re.findall(r"\w+_\w+", code))
