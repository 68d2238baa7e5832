"""Takes the declared signals, [equations] and [loss], and gives ordered equations, losses and memories."""

from collections.abc import Mapping
from functools import partial

from rnngen.spec import algebra, continuous, limits, syntax
from rnngen.spec.declarations import Entry, entries, read_widths
from rnngen.spec.definition import Definition
from rnngen.spec.document import Document
from rnngen.spec.expand import Expander
from rnngen.spec.graph import Loop, needs_first, operands_of
from rnngen.spec.mistakes import Mistake, brief, describe, listing, suggestion
from rnngen.spec.model import Call, Equation, Expr, Memory, Name, Number, Shape, Taps, Target
from rnngen.spec.recipe import Recipe, Reference
from rnngen.spec.scope import NO_SAMPLE_TIME, next_of, rate_of, target_of


class Signals:
    def __init__(self, document: Document, expander: Expander, substeps: int) -> None:
        self._document, self._expander, self._scope = document, expander, expander.scope
        self._declared = {
            table: read_widths(document, table, expander) for table in ("inputs", "outputs", "states")
        }
        self.inputs = {name: width for name, (width, _) in self._declared["inputs"].items() if width}
        self.outputs = {name: width for name, (width, _) in self._declared["outputs"].items()}
        self._targets = {target_of(name): name for name in self.outputs}
        self._widths = {target: self.outputs[name] for target, name in self._targets.items()}
        self._definitions: dict[str, Definition] = {}
        self._shapes: dict[str, Shape] = {}

        written = list(entries(document, "equations", expander))
        self._declare(written)
        for entry in written:
            self._define(entry)
        self._integrate([entry for entry in written if entry.timing == "rate"], substeps)
        values = self._build()
        self.losses = self._losses()
        live, depths = self._reach(values)
        self.equations = tuple(
            Equation(name, value, self._definitions[name].text)
            for name, value in values.items()
            if name in live
        )
        self.memories = self._memories(depths)

    def _declare(self, written: list[Entry]) -> None:
        scope = self._scope
        if not self.outputs:
            raise self._document.place("outputs").error("the spec has no outputs. Add [outputs], with y = 1.")
        for name, (width, place) in self._declared["inputs"].items():
            with place:
                scope.declare_signal(name, place)
            self._shapes[name] = (width,)
        for entry in written:
            with entry.place:
                scope.declare_signal(entry.name, entry.place)
            if entry.timing != "now":
                scope.derived.add(next_of(entry.name))
            if entry.timing == "rate":
                scope.derived.add(rate_of(entry.name))
        scope.derived.update(self._targets)
        for table, declared in self._declared.items():
            for name, (width, place) in declared.items():
                with place:
                    self._check_declared(name, width, table)

    def _check_declared(self, name: str, width: int, table: str) -> None:
        if table == "outputs" and name in self._declared["inputs"]:
            raise Mistake(f"'{name}' is both an input and an output. Rename one.")
        if name not in self._scope.places:
            nearest = suggestion(name, self._scope.places)
            raise Mistake(f"'{name}' has no equation. Add {name} = \"...\" under [equations]. {nearest}")
        if not isinstance(self._scope.values.get(name), Reference):
            raise Mistake(f"'{name}' is also defined under [{self._scope.places[name].table}]. Rename one.")
        if self._widths.setdefault(name, width) != width:
            raise Mistake(
                f"'{name}' has size {width} here, and {self._widths[name]} where it is first listed."
            )
        if table == "outputs" and not width:
            raise Mistake(f"the output '{name}' has size 0, and needs at least 1.")

    def _recipe(self, entry: Entry) -> Recipe:
        recipe = Recipe(self._expander.read(entry.value, entry.bound))
        for read in recipe.references:
            if read.last and read.name not in self._widths:
                fix = "List it with its size under [states]"
                if "(" in read.name:
                    fix = "Give it a name by an equation, and list that under [states]"
                raise Mistake(f"'{read.name}' is delayed, but is not a state. {fix}, as in h = \"nh\".")
        return recipe

    def _define(self, entry: Entry) -> None:
        name, place = entry.name, entry.place
        with place:
            defined = {"now": name, "next": next_of(name), "rate": rate_of(name)}[entry.timing]
            if entry.timing != "now":
                if name not in self._widths:
                    raise Mistake(f"'{name}' is not a state. List it with its size under [states].")
                self._widths[next_of(name)] = self._widths[name]
                present = Recipe(Reference(next_of(name), 1, 1))
                self._definitions[name] = Definition(present, f"{next_of(name)}, a step ago", place, name)
            self._definitions[defined] = Definition(self._recipe(entry), _text(entry), place, name)
            if name in self.outputs:
                target = target_of(name)
                self._definitions[target] = Definition(Recipe(Reference(target)), target, place, name)

    def _integrate(self, rates: list[Entry], substeps: int) -> None:
        if not rates:
            return
        if self._scope.sample_time is None:
            raise rates[0].place.error(f"{rate_of(rates[0].name)} {NO_SAMPLE_TIME}")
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
            return needs_first(self._definitions, needs)
        except Loop as loop:
            start, second = loop.path[:2]
            fix = f"Delay one of them, as in {second}(k-1), and list it under [states]."
            if target := next((name for name in loop.path if name in self._targets), None):
                fix = f"An output cannot use its own present target: write {target}(k-1)."
            elif "(" in second:
                fix = "Use the present state on the right-hand side."
            path = brief(" -> ".join(loop.path), 300)
            raise self._definitions[start].place.error(f"a loop with no delay: {path}. {fix}") from None

    def _resolve(self, renamed: Mapping[str, str], read: Reference) -> Expr:
        if not read.last:
            name = renamed.get(read.name, read.name)
            if name in self._targets:
                return Target((self._widths[name],), self._targets[name])
            shape = self._shapes[name]
            return Number(shape, 0.0) if 0 in shape else Name(shape, name)
        shape = algebra.checked((self._widths[read.name] * (read.last - read.first + 1),))
        if 0 in shape:
            return Number(shape, 0.0)
        if next_of(read.name) in self._scope.derived:
            return Taps(shape, next_of(read.name), read.first + 1, read.last + 1)
        return Taps(shape, read.name, read.first, read.last)

    def _build(self) -> dict[str, Expr]:
        values = {}
        for name in self._order():
            definition = self._definitions[name]
            with definition.place:
                value = definition.recipe.build(
                    partial(self._resolve, definition.renamed), self._scope.budget
                )
                if definition.sized_as in self._widths:
                    value = self._sized(value, definition.sized_as)
            values[name], self._shapes[name] = value, value.shape
        return values

    def _sized(self, value: Expr, name: str) -> Expr:
        shape = (self._widths[name],)
        if value.shape == shape:
            return value
        if value.shape:
            table = "outputs" if name in self.outputs else "states"
            raise Mistake(
                f"shape mismatch: the equation gives {describe(value.shape)}, "
                f"but '{name}' has size {shape[0]} under [{table}]. Change one of them."
            )
        if shape == (1,):
            return algebra.reshape(value, shape)
        if isinstance(value, Number) or 0 in shape:
            return Number(shape, getattr(value, "value", 0.0))
        return Call(shape, "mul", (value, Number(shape, 1.0)))

    def _losses(self) -> dict[str, Expr]:
        losses = {}
        for entry in entries(self._document, "loss", self._expander):
            with entry.place:
                if entry.name not in self.outputs:
                    raise Mistake(f"the keys of [loss] are outputs: {listing(self.outputs)}.")
                if entry.name in losses:
                    raise Mistake(f"'{entry.name}' has two losses. Add them in one expression.")
                loss = self._recipe(entry).build(partial(self._resolve, {}), self._scope.budget)
                losses[entry.name] = loss if loss.size else algebra.number(0)
        return losses

    def _reach(self, values: Mapping[str, Expr]) -> tuple[set[str], dict[str, int]]:
        """The equations that outputs and losses need, and how far back each signal is read."""
        live, depths = set(self.outputs), dict[str, int]()
        pending = [*(values[name] for name in self.outputs), *self.losses.values()]
        while pending:
            for value in needs_first([pending.pop()], operands_of):
                if isinstance(value, Taps):
                    depths[value.name] = max(value.last, depths.get(value.name, 0))
                if isinstance(value, Name | Taps) and value.name in values and value.name not in live:
                    live.add(value.name)
                    pending.append(values[value.name])
        return live, depths

    def _memories(self, depths: Mapping[str, int]) -> tuple[Memory, ...]:
        memories, total = [], 0
        for label in dict.fromkeys((*self._declared["states"], *self.outputs, *self._targets, *self.inputs)):
            name = next_of(label) if next_of(label) in self._scope.derived else label
            if name in depths:
                memories.append(Memory(name, label, self._widths[label], depths[name]))
                total += self._widths[label] * depths[name]
                with self._scope.places[self._targets.get(label, label)]:
                    limits.within(total, limits.ELEMENTS, "the number of delayed values")
        return tuple(memories)


def _text(entry: Entry) -> str:
    indices = ", ".join(f"{name} = {algebra.integer(value, name)}" for name, value in entry.bound.items())
    text = syntax.without_comments(str(entry.value))
    return f"{text}, with {indices}" if indices else text
