"""One run of `rnngen adapt`: streams records through a tracker, and writes and scores its predictions."""

import io
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from rnngen.adaptive.gain import GainMeter, Score
from rnngen.adaptive.tracker import Tracker
from rnngen.data import Record, write_table
from rnngen.errors import DataError, OptionError
from rnngen.files import replacing
from rnngen.learning.learner import DivergenceError
from rnngen.runtime.arrays import Array
from rnngen.sampling.rates import wav_rate

Writer = Callable[[Array], object]
_PIECE = 4096  # samples between chances to stop


def follow(tracker: Tracker, records: Iterable[Record], score: Score, write: Writer) -> BaseException | None:
    """Learns from the records and writes the predictions. Whatever ends that early is returned."""
    try:
        with _stoppable() as whole:
            for record in records:
                with _in_rows_of(record, write) as emit:
                    for start in range(0, len(record.u), _PIECE):
                        with whole():
                            _learn(tracker, record, slice(start, start + _PIECE), score, emit)
    except (KeyboardInterrupt, BrokenPipeError, DataError, DivergenceError) as ending:
        return ending
    finally:
        score.settle()
    return None


def _learn(tracker: Tracker, record: Record, rows: slice, score: Score, write: Writer) -> None:
    assert record.y is not None
    u, y = record.u[rows], record.y[rows]
    try:
        predicted, wild = tracker.follow(u if u.shape[1] else None, y)
    except DivergenceError as error:
        score.settle()
        score.add(y[: len(error.outputs)], error.outputs, np.zeros(error.outputs.shape, bool), 0)
        write(error.outputs)
        raise
    score.add(y, predicted, wild, tracker.undecided)
    write(predicted)


@contextmanager
def _in_rows_of(record: Record, write: Writer) -> Iterator[Writer]:
    """Writes a prediction for each row of the record's source, though it was learnt from in another order."""
    if record.rows is None:
        yield write
        return
    pieces: list[Array] = []
    try:
        yield pieces.append
    finally:
        if pieces and len(done := np.concatenate(pieces)):
            write(replace(record, rows=record.rows[: len(done)]).to_rows(done))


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
    elif suffix in (".tsv", ".npy") or (suffix == ".wav" and sample_time and wav_rate(target, sample_time)):
        yield rows.append
        table = np.concatenate(rows)
        write_table(
            target, names, np.nan_to_num(table) if suffix == ".wav" else table, sample_time=sample_time
        )
    else:
        raise OptionError(f"cannot write {target}: choose .csv, .tsv, .npy or, with a sample time, .wav")


def summary(tracker: Tracker, score: Score, inputs: Sequence[str], outputs: Sequence[str]) -> str:
    learner, samples = tracker.learner, score.all.samples
    total = f" ({learner.samples} in all)" if learner.samples != samples else ""
    lines = [
        f"{learner.net.spec.name}, {learner.native.count} free weights, {learner.settings.method}: "
        f"{samples} samples{total}"
    ]
    for n, (name, wild) in enumerate(zip(outputs, score.wild, strict=True)):
        without = f"; without the {_wild(wild)}, {_figures(score.inliers, n)}" if wild else ""
        lines.append(f"{name}: prediction gain {_figures(score.all, n)}{without}")
    lines += [f"{name}: {_wild(n)}" for name, n in zip(inputs, tracker.wild_inputs, strict=True) if n]
    return "\n".join(lines)


def _figures(meter: GainMeter, output: int) -> str:
    gain, late, error = meter.gain()[output], meter.gain(0.5)[output], meter.rms_error()[output]
    gains = f"{gain:.2f} dB (second half {late:.2f} dB)" if gain > -np.inf else "undefined: it has not varied"
    return f"{gains}, RMS error {error:.4g}"


def _wild(count: int) -> str:
    return f"{count} wild sample{'s' * int(count > 1)} set aside"
