"""Models a guitar amplifier from a recording of its input and output, and exports it as C.

    python examples/guitar_amp.py input.wav target.wav --test test_input.wav test_target.wav -o amp

It prints the exported code's error-to-signal ratio on audio that it was not trained on, and its real-time
factor. With no --test, the last fifth of the recording is held out.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import signal

import rnngen
from rnngen.data import read_records

# The model is left a few samples of the delay, because a recording's filters respond before their peak.
LEAD = 5
LONGEST_DELAY = 0.05  # seconds


def read_pair(paths):
    (record,) = read_records(paths)
    return record.u[:, 0], record.y[:, 0], record.sample_time


def delay_of(u, y, sample_time):
    """The recording's latency, which a network would have to spend its units on."""
    most = min(round(LONGEST_DELAY / sample_time), len(u) // 2)
    # Whitened, the correlation has one sharp peak and not one for each period of the note.
    _, cross = signal.csd(u, y, nperseg=2 * most)
    response = np.fft.irfft(cross / np.maximum(np.abs(cross), 1e-6 * np.abs(cross).max()))
    return max(int(np.abs(response[:most]).argmax()) - LEAD, 0)


def play(folder, u):
    """The exported code's output, and the seconds that it took."""
    player, sources = folder / "play", [Path(__file__).with_suffix(".c"), folder / "amp.c"]
    flags = ["-O2", "-march=native", f"-I{folder}"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, *sources, "-lm", "-o", player], check=True)
    done = subprocess.run([player], input=u.astype(np.float32).tobytes(), capture_output=True, check=True)
    return np.frombuffer(done.stdout, np.float32), float(done.stderr)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pair", nargs=2, metavar="WAV", help="the input, then the target")
    parser.add_argument("--test", nargs=2, metavar="WAV")
    parser.add_argument("--spec", default="lstm")
    parser.add_argument("--units", type=int, default=12)
    parser.add_argument("--time-limit", type=float, default=60, metavar="SECONDS")
    parser.add_argument("-o", "--output", type=Path, default=Path("amp"), metavar="DIR")
    arguments = parser.parse_args()

    u, y, sample_time = read_pair(arguments.pair)
    if arguments.test:
        u_test, y_test, _ = read_pair(arguments.test)
    else:
        (u, u_test), (y, y_test) = (np.split(x, [len(x) * 4 // 5]) for x in (u, y))
    delay = delay_of(u, y, sample_time)
    print(f"taking {delay} samples of latency out of the target")
    model = rnngen.fit(
        arguments.spec,
        u=u[: len(u) - delay],
        y=y[delay:],
        sizes={"nh": arguments.units},
        dtype="float32",
        sample_time=sample_time,
        time_limit=arguments.time_limit,
    )
    print(model.export(arguments.output, "amp", u=u))
    model.save(arguments.output / "amp.rnn")

    output, seconds = play(arguments.output.absolute(), u_test[: len(u_test) - delay])
    ratio = np.sum((output - y_test[delay:]) ** 2) / np.sum(y_test[delay:] ** 2)
    factor = len(output) * sample_time / max(seconds, 1e-6)
    print(f"error-to-signal ratio on the test audio: {ratio:.4f} ({10 * np.log10(ratio):.1f} dB)")
    print(f"real-time factor: {factor:.0f} times faster than it plays, at {1 / sample_time:.0f} Hz")


if __name__ == "__main__":
    try:
        main()
    except rnngen.Error as error:
        sys.exit(str(error))
