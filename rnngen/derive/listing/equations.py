"""Lists the equations of derived sweeps in the spec's own names, a section for each sweep."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rnngen.derive.listing.formula import Formula, Shape
from rnngen.derive.listing.printer import DelayedSignal, Echo, Printer, elements_of
from rnngen.derive.recursions import BACKWARD, CURVATURE, GAUSS, TANGENT
from rnngen.ir import build
from rnngen.ir.index import Index
from rnngen.ir.node import DIRECTION, WEIGHTS, Node, Op, walk
from rnngen.ir.step import FORWARD, INPUT, SCALE, TARGET
from rnngen.ir.sweep import Sweep

# Each sweep's role for a signal and, if it runs backwards, for a parameter.
_FORWARD_ROLES = {FORWARD: "value", TANGENT: "tangent"}
_BACKWARD_ROLES = {
    BACKWARD: ("adjoint", "gradient"),
    CURVATURE: ("curvature", "hvp"),
    GAUSS: ("gauss", "gnvp"),
}
_SOURCE_ROLES = {WEIGHTS: "value", INPUT: "value", DIRECTION: "direction", TARGET: "target", SCALE: "scale"}
_ORDER = (FORWARD, BACKWARD, TANGENT, CURVATURE, GAUSS)

# An expression of more nodes than this gets a temporary name: if it is used twice, and in any case.
_LARGEST_REPEATED, _LARGEST_UNNAMED = 6, 30
_MOST_LAGS_SPELLED_OUT = 8


@dataclass(frozen=True)
class ListedEquation:
    """symbol = value, which is what `node` computes."""

    node: Node
    symbol: Formula
    value: Formula
    shape: Shape


@dataclass(frozen=True)
class _Name:
    node: Node
    symbol: Formula
    shape: Shape


def list_equations(sweeps: Mapping[str, Sweep]) -> dict[str, list[ListedEquation]]:
    """For each sweep, statements in an order in which one step can evaluate them."""
    return _Lister(sweeps).sections()


def _plane(shape: tuple[int, ...]) -> Shape:
    rows, columns, *_ = (*shape, 1, 1)
    return rows, columns


class _Lister:
    def __init__(self, sweeps: Mapping[str, Sweep]) -> None:
        self._sweeps, self._step = sweeps, sweeps[FORWARD].step
        spec = self._step.spec
        self._parameters = {p.name: _plane(p.shape) for p in spec.parameters if p.size}
        self._equations = {equation.name: _plane(equation.value.shape) for equation in spec.equations}
        self._taken = {*self._parameters, *self._equations, *spec.inputs}
        self._remembered = {memory.name for memory in spec.memories}
        self._names = {sweep: list(self._names_in(sweep)) for sweep in _ORDER if sweep in sweeps}
        self._echoes = self._find_echoes({n.node: n for names in self._names.values() for n in names})
        lines = {
            (sweep, memory.name): DelayedSignal(
                self._symbol(role, memory.name), sweeps[sweep].signals[memory.name]
            )
            for sweep, role in _FORWARD_ROLES.items()
            if sweep in sweeps
            for memory in sweeps[sweep].memories
        }
        self._printer = Printer(lines, self._echoes)

    def sections(self) -> dict[str, list[ListedEquation]]:
        orders = self._orders()
        nodes = [node for order in orders.values() for node in order]
        self._give_symbols(orders, nodes)
        temporaries = self._name_temporaries(nodes)
        sections = {}
        for sweep, order in orders.items():
            rank = {node: i for i, node in enumerate(order)}
            names = [temporaries[node] for node in order if node in temporaries] + self._names[sweep]
            names.sort(key=lambda name: rank.get(name.node, -1))
            statements = [s for s in map(self._statement, names) if s.symbol != s.value]
            if sweep in _BACKWARD_ROLES:
                # What is summed over all steps comes after the recursion.
                statements.sort(key=lambda s: s.symbol.step is None and _needs_total(s))
            sections[sweep] = statements
        return sections

    def _statement(self, name: _Name) -> ListedEquation:
        printer = self._printer
        write = printer.define if printer.symbols.get(name.node) is name.symbol else printer.mention
        return ListedEquation(name.node, name.symbol, write(name.node, name.shape), name.shape)

    def _symbol(self, role: str, name: str) -> Formula:
        if name.endswith("(k+1)"):
            return Formula(role, text=name.removesuffix("(k+1)"), step=1)
        timed = name in self._remembered or self._step.signals[name].varying
        return Formula(role, text=name, step=0 if timed else None)

    def _names_in(self, sweep: str) -> Iterator[_Name]:
        signals = self._sweeps[sweep].signals
        if sweep in _FORWARD_ROLES:
            for name, shape in self._equations.items():
                yield _Name(signals[name], self._symbol(_FORWARD_ROLES[sweep], name), shape)
            if sweep == FORWARD:
                yield from self._loss_names()
            return
        role, summed_role = _BACKWARD_ROLES[sweep]
        for name, shape in reversed(self._equations.items()):
            symbol = self._symbol(role, name)
            # The adjoint of x(k+1) is written as that of x, one step on.
            if name in signals and symbol.step == (0 if signals[name].varying else None):
                yield _Name(signals[name], symbol, shape)
        for name, shape in self._parameters.items():
            node = signals.get(name) or build.constant(0, shape[0] * shape[1])
            yield _Name(node, Formula(summed_role, text=name), shape)

    def _loss_names(self) -> Iterator[_Name]:
        step = self._step
        for node in walk([step.loss]):
            if node.calls("guard") and node.args[1].name == SCALE and node.args[0].calls("sub"):
                yield _Name(node, Formula("error", text=node.args[1].label, step=0), (node.size, 1))
        loss = self._sweeps[FORWARD].result or build.constant(0)
        yield _Name(loss, Formula("value", text=self._unused("E")), (1, 1))

    def _unused(self, name: str) -> str:
        return f"{name}'" if name in self._taken else name

    def _find_echoes(self, named: Mapping[Node, _Name]) -> dict[Node, list[Echo]]:
        echoes: dict[Node, list[Echo]] = {}
        for name in (name for name in _BACKWARD_ROLES if name in self._sweeps):
            sweep = self._sweeps[name]
            for memory in sweep.memories:
                found = echoes[build.window(name, memory.name, memory.size, 0, 0)] = []
                for write in (write for write in sweep.writes if write.memory == memory):
                    if write.last - write.first >= _MOST_LAGS_SPELLED_OUT:
                        found.append(Echo(write.value, write.first, write.last))
                        continue
                    for lag in range(write.first, write.last + 1):
                        span = Index.span((write.last - lag) * memory.size, memory.size)
                        found.append(Echo(elements_of(write.value, span, named), lag, lag))
                found[:] = sorted((e for e in found if not e.value.equals(0)), key=lambda echo: echo.first)
        return echoes

    def _orders(self) -> dict[str, list[Node]]:
        """Each node, arguments first, under the first sweep that needs it."""
        seen: set[Node] = set()
        orders: dict[str, list[Node]] = {}
        for sweep, names in self._names.items():
            orders[sweep], roots = [], [name.node for name in names]
            while new := [node for node in walk(roots, seen.__contains__) if node not in seen]:
                seen.update(new)
                orders[sweep] += new
                roots = [echo.value for node in new for echo in self._echoes.get(node, ())]
        return orders

    def _give_symbols(self, orders: Mapping[str, list[Node]], nodes: list[Node]) -> None:
        symbols, shapes = self._printer.symbols, self._printer.shapes
        for node in nodes:
            if node.op is Op.SOURCE:
                # V_A is also Psi of A, which cannot be mistaken for a name in the spec.
                clash = node.name == DIRECTION and f"V_{node.label}" in self._taken
                role = "tangent" if clash else _SOURCE_ROLES[node.name]
                symbols[node] = Formula(role, text=node.label, step=0 if node.varying else None)
                shapes[node] = (node.size, 1) if node.varying else self._parameters[node.label]
        for sweep, names in self._names.items():
            # A name must not be used in a section before its own.
            own = set(orders[sweep])
            for name in names:
                holds = name.node in own and name.node.varying == (name.symbol.step is not None)
                if name.node not in symbols and name.node.op is not Op.CONSTANT and holds:
                    symbols[name.node], shapes[name.node] = name.symbol, name.shape
        for node in nodes:
            self._printer.infer_shape(node)

    def _name_temporaries(self, nodes: list[Node]) -> dict[Node, _Name]:
        symbols = self._printer.symbols
        uses = Counter(arg for node in nodes for arg in set(node.args))
        uses.update(echo.value for node in nodes for echo in self._echoes.get(node, ()))
        uses.update(name.node for names in self._names.values() for name in names)
        lengths: dict[Node, int] = {}
        temporaries: dict[Node, _Name] = {}
        for node in nodes:
            length = 1 + sum(lengths[arg] for arg in node.args)
            echoes = self._echoes.get(node, [])
            if len(echoes) > 1 or any(echo.value not in symbols for echo in echoes):
                # Too long to repeat, so that a recursion through this window meets a name.
                length = _LARGEST_REPEATED + 1
            if node not in symbols and length > (_LARGEST_REPEATED if uses[node] > 1 else _LARGEST_UNNAMED):
                text = self._unused(f"t{len(temporaries) + 1}")
                symbols[node] = Formula("value", text=text, step=0 if node.varying else None)
                temporaries[node] = _Name(node, symbols[node], self._printer.shapes[node])
            lengths[node] = 1 if node in symbols else length
        return temporaries


def _needs_total(statement: ListedEquation) -> bool:
    """A node that holds for all steps has a varying one under it only through a total."""
    return statement.symbol.kind != "value" or any(
        node.op is Op.TOTAL for node in walk([statement.node], lambda node: node.op is Op.TOTAL)
    )
