"""Orders a spec's equations, checks their shapes, and finds the delay lines that they need."""

import math
from collections.abc import Mapping
from functools import partial

from rnngen.spec import algebra, continuous, library, limits, syntax
from rnngen.spec.dead_time import delay_lines, read_delays
from rnngen.spec.declarations import Entry, entries, read_shapes
from rnngen.spec.deferred import DeferredExpr, Definition, SignalRef, apply
from rnngen.spec.document import Document
from rnngen.spec.expand import Expander
from rnngen.spec.graph import Cycle, reached, topological_order
from rnngen.spec.mistakes import Mistake, brief, describe, listing, suggestion
from rnngen.spec.model import Call, Equation, Expr, Memory, Name, Number, Shape, Taps, Target
from rnngen.spec.scope import NO_SAMPLE_TIME, delayed_of, next_of, rate_of, target_of


class EquationSystem:
    def __init__(self, document: Document, expander: Expander, substeps: int) -> None:
        self._document, self._expander, self._scope = document, expander, expander.scope
        self._declared = {
            table: read_shapes(document, table, expander) for table in ("inputs", "outputs", "states")
        }
        self.inputs = {name: width for name, ((width,), _) in self._declared["inputs"].items() if width}
        self.outputs = {name: width for name, ((width,), _) in self._declared["outputs"].items()}
        self._targets = {target_of(name): name for name in self.outputs}
        # The shapes of the signals that may be delayed. A matrix among them is kept flat, row by row.
        self._delayable: dict[str, Shape] = {
            target: (self.outputs[y],) for target, y in self._targets.items()
        }
        self._definitions: dict[str, Definition] = {}
        self._shapes: dict[str, Shape] = {}
        self._values: dict[str, Expr] = {}

        self.delays = read_delays(document, expander, sum(self.inputs.values()))
        delaying, lines = delay_lines(self.inputs, self.delays)
        defined = {equation.name for equation in delaying}
        # What the spec's own equations read in place of each input that has a dead time.
        self._delayed = {name: delayed_of(name) for name in self.inputs if delayed_of(name) in defined}

        written = list(entries(document, "equations", expander))
        self._declare(written)
        for entry in written:
            self._define(entry)
        self._integrate([entry for entry in written if entry.timing == "rate"], substeps)
        self._build()
        self.losses = self._losses()
        live, depths = self._live_signals()
        self.equations = tuple(delaying) + tuple(
            Equation(name, value, self._definitions[name].text)
            for name, value in self._values.items()
            if name in live
        )
        self.memories = self._memories(depths) + tuple(lines)
        with document.location("delays"):
            total = sum(memory.n_state for memory in self.memories)
            limits.within(total, limits.ELEMENTS, "the number of delayed values")

    def _declare(self, written: list[Entry]) -> None:
        scope = self._scope
        if not self.outputs:
            raise self._document.location("outputs").error(
                "the spec has no outputs. Add [outputs], with y = 1."
            )
        for name, (shape, location) in self._declared["inputs"].items():
            with location:
                scope.declare_signal(name, location)
            self._shapes[name] = shape
        for entry in written:
            with entry.location:
                scope.declare_signal(entry.name, entry.location)
            if entry.timing != "now":
                scope.derived.add(next_of(entry.name))
            if entry.timing == "rate":
                scope.derived.add(rate_of(entry.name))
        scope.derived.update(self._targets)
        for table, declared in self._declared.items():
            for name, (shape, location) in declared.items():
                with location:
                    self._check_declared(name, shape, table)

    def _check_declared(self, name: str, shape: Shape, table: str) -> None:
        if table == "outputs" and name in self._declared["inputs"]:
            raise Mistake(f"'{name}' is both an input and an output. Rename one.")
        if name not in self._scope.locations:
            nearest = suggestion(name, self._scope.locations)
            raise Mistake(f"'{name}' has no equation. Add {name} = \"...\" under [equations]. {nearest}")
        if not isinstance(self._scope.values.get(name), SignalRef):
            raise Mistake(
                f"'{name}' is also defined under [{self._scope.locations[name].table}]. Rename one."
            )
        if (first := self._delayable.setdefault(name, shape)) != shape:
            raise Mistake(
                f"'{name}' is {describe(shape)} here, and {describe(first)} where it is first listed."
            )
        if table == "outputs" and 0 in shape:
            raise Mistake(f"the output '{name}' has size 0, and needs at least 1.")

    def _deferred(self, entry: Entry) -> DeferredExpr:
        term = self._expander.read(entry.value, entry.bound)
        expression = DeferredExpr(apply(partial(library.unpack, *entry.part), term) if entry.part else term)
        for read in expression.references:
            if read.last and read.name not in self._delayable:
                fix, example = "List it with its size under [states]", read.name
                if "(" in read.name:
                    fix, example = "Give it a name by an equation, and list that under [states]", "h"
                raise Mistake(
                    f"'{read.name}' is delayed, but is not a state. {fix}, as in {example} = \"nh\"."
                )
        return expression

    def _define(self, entry: Entry) -> None:
        name, location = entry.name, entry.location
        with location:
            defined = {"now": name, "next": next_of(name), "rate": rate_of(name)}[entry.timing]
            if entry.timing != "now":
                if name not in self._delayable:
                    raise Mistake(f"'{name}' is not a state. List it with its size under [states].")
                self._delayable[next_of(name)] = self._delayable[name]
                present = DeferredExpr(SignalRef(next_of(name), 1, 1))
                self._definitions[name] = Definition(present, f"{next_of(name)}, a step ago", location, name)
            self._definitions[defined] = Definition(self._deferred(entry), _text(entry), location, name)
            if name in self.outputs:
                target = target_of(name)
                self._definitions[target] = Definition(
                    DeferredExpr(SignalRef(target)), target, location, name
                )

    def _integrate(self, rates: list[Entry], substeps: int) -> None:
        if not rates:
            return
        if self._scope.sample_time is None:
            raise rates[0].location.error(f"{rate_of(rates[0].name)} {NO_SAMPLE_TIME}")
        self._order()
        states, step = [entry.name for entry in rates], self._scope.sample_time / substeps
        self._definitions |= continuous.integrate(
            states, self._definitions, step, substeps, self._scope.budget
        )

    def _order(self) -> list[str]:
        def needs(name: str) -> list[str]:
            if name in self._targets:
                return [self._targets[name]]
            return [needed for needed in self._definitions[name].needs() if needed in self._definitions]

        try:
            return topological_order(self._definitions, needs)
        except Cycle as loop:
            start, second = loop.path[:2]
            fix = f"Delay one of them, as in {second}(k-1), and list it under [states]."
            if target := next((name for name in loop.path if name in self._targets), None):
                fix = f"An output cannot use its own present target: write {target}(k-1)."
            elif "(" in second:
                fix = "Use the present state on the right-hand side."
            path = brief(" -> ".join(loop.path), 300)
            raise self._definitions[start].location.error(f"a loop with no delay: {path}. {fix}") from None

    def _resolve(self, renamed: Mapping[str, str], read: SignalRef) -> Expr:
        if not read.last:
            name = renamed.get(read.name, read.name)
            if name in self._targets:
                return Target(self._delayable[name], self._targets[name])
            shape = self._shapes[name]
            stored = self._values[name].shape if name in self._values else shape
            signal = Name(stored, self._delayed.get(name, name))
            return Number(shape, 0.0) if 0 in shape else algebra.reshape(signal, shape)
        kept, lags = self._delayable[read.name], read.last - read.first + 1
        flat = algebra.checked((math.prod(kept) * lags,))
        shape = kept if lags == 1 else flat
        if 0 in shape:
            return Number(shape, 0.0)
        if next_of(read.name) in self._scope.derived:
            return algebra.reshape(Taps(flat, next_of(read.name), read.first + 1, read.last + 1), shape)
        name = self._delayed.get(read.name, read.name)
        return algebra.reshape(Taps(flat, name, read.first, read.last), shape)

    def _build(self) -> None:
        for name in self._order():
            definition = self._definitions[name]
            with definition.location:
                value = definition.expression.build(
                    partial(self._resolve, definition.renamed), self._scope.budget
                )
                self._shapes[name] = self._delayable.get(definition.sized_as, value.shape)
                if definition.sized_as in self._delayable:
                    value = self._sized(value, definition.sized_as)
            self._values[name] = value

    def _sized(self, value: Expr, name: str) -> Expr:
        """The flat value of a signal whose shape is declared."""
        shape = self._delayable[name]
        flat = (math.prod(shape),)
        if value.shape not in (shape, ()):
            table = "outputs" if name in self.outputs else "states"
            fix = "Change one of them."
            if len(value.shape) > len(shape):
                fix = "`*` and `+` work element by element: use `@` for a product, and [n] for [n, 1]."
            raise Mistake(
                f"shape mismatch: the equation gives {describe(value.shape)}, "
                f"but '{name}' has size {' x '.join(map(str, shape))} under [{table}]. {fix}"
            )
        if value.shape or flat == (1,):
            return algebra.reshape(value, flat)
        if isinstance(value, Number) or 0 in flat:
            return Number(flat, getattr(value, "value", 0.0))
        return Call(flat, "mul", (value, Number(flat, 1.0)))

    def _losses(self) -> dict[str, Expr]:
        losses = {}
        for entry in entries(self._document, "loss", self._expander):
            with entry.location:
                if entry.name not in self.outputs:
                    raise Mistake(f"the keys of [loss] are outputs: {listing(self.outputs)}.")
                if entry.name in losses:
                    raise Mistake(f"'{entry.name}' has two losses. Add them in one expression.")
                loss = self._deferred(entry).build(partial(self._resolve, {}), self._scope.budget)
                losses[entry.name] = loss if loss.size else algebra.number(0)
        return losses

    def _live_signals(self) -> tuple[set[str], dict[str, int]]:
        """The equations that outputs and losses need, and how far back each signal is read."""
        live, depths = set(self.outputs), dict[str, int]()
        roots = [*(self._values[name] for name in self.outputs), *self.losses.values()]
        for value in reached(roots, self._values):
            if isinstance(value, Taps):
                depths[value.name] = max(value.last, depths.get(value.name, 0))
            if isinstance(value, Name | Taps):
                live.add(value.name)
        return live, depths

    def _memories(self, depths: Mapping[str, int]) -> tuple[Memory, ...]:
        memories, total = [], 0
        for label in dict.fromkeys((*self._declared["states"], *self.outputs, *self._targets, *self.inputs)):
            name = (
                next_of(label) if next_of(label) in self._scope.derived else self._delayed.get(label, label)
            )
            if name in depths:
                memories.append(Memory(name, label, math.prod(self._delayable[label]), depths[name]))
                total += memories[-1].size * depths[name]
                with self._scope.locations[self._targets.get(label, label)]:
                    limits.within(total, limits.ELEMENTS, "the number of delayed values")
        return tuple(memories)


def _text(entry: Entry) -> str:
    indices = ", ".join(f"{name} = {algebra.integer(value, name)}" for name, value in entry.bound.items())
    text = syntax.without_comments(str(entry.value))
    if entry.part:
        text = f"({text})[{entry.part[0]}]"
    return f"{text}, with {indices}" if indices else text
