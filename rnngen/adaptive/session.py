"""One run of `rnngen adapt`: takes a tracker and records; gives predictions, gains and a saved learner."""

from __future__ import annotations

import io
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import numpy as np

from rnngen.adaptive.gain import GainMeter
from rnngen.adaptive.learner import DivergenceError
from rnngen.adaptive.tracker import Tracker
from rnngen.data import Record, write_table
from rnngen.errors import DataError, OptionError
from rnngen.files import replacing
from rnngen.runtime.arrays import Array

Writer = Callable[[Array], object]
_PIECE = 4096  # samples between chances to stop


def follow(
    tracker: Tracker, records: Iterable[Record], meter: GainMeter, write: Writer
) -> BaseException | None:
    """Gives what ended the stream early, if anything. All before that has been learnt and written."""

    def report(y: Array, predicted: Array) -> None:
        meter.add(y[: len(predicted)], predicted)
        write(predicted)

    try:
        with _stoppable() as whole:
            for u, y in _pieces(records):
                with whole():
                    try:
                        predicted, taken = tracker.follow(u if u.shape[1] else None, y)
                        report(taken, predicted)
                    except DivergenceError as error:
                        report(y, error.outputs)
                        raise
    except (KeyboardInterrupt, BrokenPipeError, DataError, DivergenceError) as ending:
        return ending
    return None


def _pieces(records: Iterable[Record]) -> Iterator[tuple[Array, Array]]:
    for record in records:
        assert record.y is not None
        for start in range(0, len(record.y), _PIECE):
            yield record.u[start : start + _PIECE], record.y[start : start + _PIECE]


@contextmanager
def _stoppable() -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Ctrl-C, SIGTERM and SIGHUP interrupt, but wait for the end of a block in the context that this gives.

    The scales and the learner then stop at the same sample.
    """
    busy = asked = False

    def stop(*_: object) -> None:
        nonlocal asked
        asked = True
        if not busy:
            raise KeyboardInterrupt

    @contextmanager
    def whole() -> Iterator[None]:
        nonlocal busy
        busy = True
        yield
        busy = False
        if asked:
            stop()

    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            # Under nohup, a hang-up stays ignored.
            hang_up = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
            for number in (signal.SIGINT, signal.SIGTERM, *hang_up):
                handlers.callback(signal.signal, number, signal.signal(number, stop))
        yield whole


@contextmanager
def writer(target: str | None, names: Sequence[str], sample_time: float | None) -> Iterator[Writer]:
    """Standard output and CSV files take the rows as they come. Other formats need them all first."""
    rows, suffix = [np.empty((0, len(names)))], Path(target or "").suffix.lower()
    if target is None:
        yield lambda _: None
    elif target == "-":
        write_table(sys.stdout, names, rows[0])
        yield lambda piece: write_table(sys.stdout, names, piece, header=False)
    elif suffix in (".csv", ".txt", ""):
        with replacing(target) as stream:
            text = io.TextIOWrapper(stream, "utf-8", newline="")
            write_table(text, names, rows[0])
            yield lambda piece: write_table(text, names, piece, header=False)
            text.detach()
    elif suffix in (".tsv", ".npy") or (suffix == ".wav" and sample_time):
        yield rows.append
        table = np.concatenate(rows)
        write_table(
            target, names, np.nan_to_num(table) if suffix == ".wav" else table, sample_time=sample_time
        )
    else:
        raise OptionError(f"cannot write {target}: choose .csv, .tsv, .npy or, with a sample time, .wav")


def summary(tracker: Tracker, meter: GainMeter, names: Sequence[str]) -> str:
    learner = tracker.learner
    total = f" ({learner.samples} in all)" if learner.samples != meter.samples else ""
    lines = [
        f"{learner.net.spec.name}, {learner.memory.count} free weights, {learner.settings.method}: "
        f"{meter.samples} samples{total}"
    ]
    figures = zip(names, meter.gain(), meter.gain(0.5), meter.rms_error(), tracker.wild, strict=True)
    for name, gain, late, error, wild in figures:
        gains = (
            f"{gain:.2f} dB (second half {late:.2f} dB)" if gain > -np.inf else "undefined: it has not varied"
        )
        aside = f", without {wild} wild sample{'s' * int(wild > 1)} (see --wild)" if wild else ""
        lines.append(f"{name}: prediction gain {gains}, RMS error {error:.4g}{aside}")
    return "\n".join(lines)
