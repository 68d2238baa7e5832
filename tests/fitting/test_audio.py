"""`fit` on pairs of WAV files: their latency, and a start with no click."""

import numpy as np
import pytest
import soundfile
from scipy.signal import butter, lfilter

import rnngen
from tests.support.plants import noise, rms

pytestmark = pytest.mark.filterwarnings("error")


def recorded(folder, shift):
    """A soft clipper before a tone control, cut in the middle of a loud note."""
    dry = lfilter(*butter(2, 0.3), noise(0, 4000, 0.25))
    wet = lfilter([0.15], [1, -0.7], np.tanh(2 * dry))
    first = 500 + int(np.abs(wet[500:1000]).argmax())
    dry, wet = dry[first : first + 2000], wet[first - shift : first - shift + 2000]
    for name, samples in (("dry.wav", dry), ("wet.wav", wet)):
        soundfile.write(folder / name, samples, 16_000, "FLOAT")
    return [folder / "dry.wav", folder / "wet.wav"], dry, wet


def fitted(pair):
    return rnngen.fit("grnn", data=pair, starts=1, max_iter=60)


@pytest.mark.parametrize(("shift", "words"), [(77, "77 samples late"), (-9, "9 samples early")])
def test_the_latency_is_found_and_stated(tmp_path, shift, words):
    pair, dry, wet = recorded(tmp_path, shift)
    model = fitted(pair)
    assert model.delays == (shift,)
    assert model.training.findings == (f"The target was recorded {words}",)
    assert rms((model.predict(dry)[:, 0] - wet)[100:-9]) < 0.02 * wet.std()


def test_a_filters_lag_is_no_latency_and_silence_gives_no_click(tmp_path):
    pair, _, wet = recorded(tmp_path, 0)
    model = fitted(pair)
    assert (model.delays, model.training.findings) == ((0,), ())
    silence = model.predict(np.zeros(200))
    assert np.ptp(silence) < 1e-9
    assert np.abs(silence).max() < 0.01 * abs(wet[0])
