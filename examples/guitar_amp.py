"""Models a guitar amplifier from a recording of its input and output, and exports it as C.

    python examples/guitar_amp.py input.wav target.wav --test test_input.wav test_target.wav -o amp

It prints the exported code's error-to-signal ratio on audio that it was not trained on, and its real-time
factor. With no --test, the last fifth of the recording is held out.
"""

import argparse
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import rnngen
from rnngen.data import read_records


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

    (training,) = read_records(arguments.pair)
    if arguments.test:
        (test,) = read_records(arguments.test)
    else:
        rows = np.split(np.arange(len(training.u)), [len(training.u) * 4 // 5])
        training, test = (replace(training, u=training.u[part], y=training.y[part]) for part in rows)
    model = rnngen.fit(
        arguments.spec,
        data=training,
        sizes={"nh": arguments.units},
        dtype="float32",
        time_limit=arguments.time_limit,
    )
    print(f"the recording's latency is {model.delays[0]} samples")
    print(model.export(arguments.output, "amp", u=training.u))
    model.save(arguments.output / "amp.rnn")

    output, seconds = play(arguments.output.absolute(), test.u)
    # C cannot see ahead, so it runs behind a target that was recorded early.
    target = test.y[: len(output) - model.lead, 0]
    ratio = np.sum((output[model.lead :] - target) ** 2) / np.sum(target**2)
    factor = len(output) * test.sample_time / max(seconds, 1e-6)
    print(f"error-to-signal ratio on the test audio: {ratio:.4f} ({10 * np.log10(ratio):.1f} dB)")
    print(f"real-time factor: {factor:.0f} times faster than it plays, at {1 / test.sample_time:.0f} Hz")


if __name__ == "__main__":
    try:
        main()
    except rnngen.Error as error:
        sys.exit(str(error))
