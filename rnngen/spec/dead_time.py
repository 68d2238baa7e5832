"""Reads the setting `delays`, and writes the equations that hold each input column back by its dead time."""

from collections.abc import Mapping, Sequence

from rnngen.spec import algebra, limits
from rnngen.spec.document import Document
from rnngen.spec.expand import Expander
from rnngen.spec.mistakes import Mistake
from rnngen.spec.model import Equation, Expr, Memory, Name, Taps
from rnngen.spec.scope import delayed_of


def read_delays(document: Document, expander: Expander, columns: int) -> tuple[int, ...]:
    if (entries := document.root.get("delays")) is None:
        return (0,) * columns
    with document.location("delays"):
        if not isinstance(entries, list):
            raise Mistake("delays is a list of whole samples, one for each input column: delays = [40, 0].")
        if len(entries) != columns:
            raise Mistake(
                f"delays needs an entry for each input column, so {columns}, but it has {len(entries)}."
            )
        delays = tuple(expander.count(entry, {}, "a dead time in samples") for entry in entries)
        limits.within(max(delays, default=0), limits.LAG, "the dead time")
    return delays


def delay_lines(inputs: Mapping[str, int], delays: Sequence[int]) -> tuple[list[Equation], list[Memory]]:
    """`delayed(u)` for each input that has a dead time, and a memory for each of its columns that does."""
    equations, lines, first = [], [], 0
    for name, width in inputs.items():
        own, first = delays[first : first + width], first + width
        if not any(own):
            continue
        pieces: dict[str, Expr] = {}
        for index, delay in enumerate(own):
            column = f"{name}[{index}]" if width > 1 else name
            value = algebra.select([slice(index, index + 1)], Name((width,), name))
            if delay:
                line = f"undelayed({column})"
                equations.append(Equation(line, value, column))
                lines.append(Memory(line, line, 1, delay))
                column, value = f"{line}(k-{delay})", Taps((1,), line, delay, delay)
            pieces[column] = value
        text = f"concat({', '.join(pieces)})" if width > 1 else "".join(pieces)
        equations.append(Equation(delayed_of(name), algebra.concat(*pieces.values()), text))
    return equations, lines
