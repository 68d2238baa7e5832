"""Where the next mode or a dead time may lie, from cross-correlations that try every place at once."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft
from scipy.signal import lfilter

from rnngen.fitting.survey.modal import ModalFit
from rnngen.runtime.arrays import Array


def correlations(first: Array, second: Array, records: Sequence[slice], lags: int) -> Array:
    """sum_k first(k) second(k - lag), for lags from 0, within each record. The two broadcast."""
    total = np.zeros(())
    for record in records:
        size = fft.next_fast_len(record.stop - record.start + lags, True)
        spectra = fft.rfft(first[..., record], size) * fft.rfft(second[..., record], size).conj()
        total = total + fft.irfft(spectra, size)[..., :lags]
    return total


def _whitened(fit: ModalFit, output: int, signals: Array, noise: Array) -> Array:
    """Centred, and back at their places in time, with zero in the gaps."""
    targets, placed = fit.experiment.targets[output], np.zeros(signals.shape)
    rows = targets.whitened(np.vstack([signals, np.ones(signals.shape[1])]), noise)
    level = rows[-1] / (np.linalg.norm(rows[-1]) or 1)
    placed[:, targets.rows] = rows[:-1] - np.outer(rows[:-1] @ level, level)
    return placed


def promising_modes(fit: ModalFit) -> Iterator[tuple[complex, Array]]:
    """The resonance and the lag whose responses the innovations resemble most, each with its shape."""
    experiment, structure = fit.experiment, fit.structure
    data = experiment.data
    lags = max(*data.lengths, 4)
    crossed, own = [], []
    for output, news in enumerate(fit.innovations):
        inputs = _whitened(fit, output, experiment.inputs, structure.noise[:, output])
        placed = np.zeros(len(data.y))
        placed[experiment.targets[output].rows] = news
        both = correlations(
            np.array([np.broadcast_to(placed, inputs.shape), inputs]), inputs, data.records, lags
        )
        crossed.append(both[0, :, 1:])
        own.append(both[1])
    cross, auto = np.array(crossed), np.array(own)
    auto[..., 0] /= 2
    found: list[list[tuple[float, complex, Array]]] = [[], []]
    for memory in 3.0 ** np.arange(np.log(lags) / np.log(3)):
        radius, reach = np.exp(-1 / memory), min(int(8 * memory), lags)
        size, decay = 2 * fft.next_fast_len(2 * reach, True), radius ** np.arange(reach)
        match = fft.rfft(cross[..., :reach] * decay[: lags - 1], size)
        energy = 2 * fft.rfft(auto[..., :reach] * decay, size).real / (1 - radius**2)
        energy = np.maximum(energy, 1e-3 * np.median(np.abs(energy), -1, keepdims=True) + 1e-300)
        scores = (np.abs(match) ** 2 / energy / fit.variance[:, None, None]).sum(axis=(0, 1))
        for kind, place in enumerate((1 + int(scores[1:-1].argmax()), 0)):
            pole = complex(radius * np.exp(2j * np.pi * place / size))
            found[kind].append((scores[place], pole, match[..., place] / np.sqrt(energy[..., place].mean(0))))
    for options in found:
        _, pole, gains = max(options, key=lambda each: each[0])
        yield pole, np.linalg.svd(np.nan_to_num(gains))[0][:, 0]


def delay_scores(fit: ModalFit, column: int, poles: Array, noise: Array, longest: int) -> Array:
    """For each dead time of one input: the share of the rest of the outputs that these modes then explain."""
    data, whole = fit.experiment.data, fit.experiment.whole
    # A late start has dropped samples from each record's beginning, and the input goes without them too.
    u = np.concatenate(
        [part[-n:] for part, n in zip(whole.split(whole.u[:, column]), data.lengths, strict=True)]
    )
    parts = [part - part[0] for part in data.split(u)]
    rows = []
    for pole in poles:
        z = np.concatenate([lfilter([0, 1], [1, -(pole if pole.imag else pole.real)], x) for x in parts])
        rows += [z.real, z.imag] if pole.imag else [z]
    scores = np.zeros(longest + 1)
    rests = np.nan_to_num(data.y.T) - fit.outputs + fit.response_to(column)
    for output, rest in enumerate(rests):
        signals = _whitened(fit, output, np.vstack([rest, *rows]), noise[:, output])
        rest, responses = signals[0], signals[1:]
        sizes, axes = np.linalg.eigh(responses @ responses.T)
        seen = sizes > 1e-10 * sizes[-1]
        match = correlations(
            rest, (axes[:, seen] / np.sqrt(sizes[seen])).T @ responses, data.records, longest + 1
        )
        scores += np.square(match).sum(axis=0) / (rest @ rest or 1) * len(fit.innovations[output])
    return scores
