"""Predicts speech one sample ahead, and compares the prediction gain of five learners.

python examples/predict_speech.py recording.wav
"""

import argparse

import numpy as np

import rnngen
from rnngen.adaptive.gain import prediction_gain
from rnngen.data import read_records
from rnngen.spec import parse

LINEAR = """
name = "predictor"
[inputs]
u = 1
[outputs]
y = 1
[parameters]
w = { shape = [4], init = 0 }
[equations]
y = "dot(w, taps(u, 0, 3))"
"""


def learners() -> dict[str, rnngen.Learner]:
    """Each sees the last four samples. The settings are round numbers, the same for every recording."""
    single = rnngen.compile("parallel", sizes={"modules": 1, "lags": 4})
    pipelined = rnngen.compile("prnn", sizes={"bipolar": 1})
    return {
        # On a linear model, the Kalman filter is recursive least squares.
        "linear, RLS": rnngen.online(rnngen.compile(parse(LINEAR)), method="ekf"),
        "recurrent, RTRL": rnngen.online(single, method="rtrl", rate=0.3),
        "recurrent, Kalman": rnngen.online(single, method="ekf", p=10, q=0.001),
        "PRNN, RTRL": rnngen.online(pipelined, method="rtrl", rate=0.3),
        "PRNN, Kalman": rnngen.online(pipelined, method="ekf", p=10, q=0.001),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recording", help="a WAV file; its first channel is used")
    try:
        (record,) = read_records(parser.parse_args().recording)
        speech = record.y[:, 0]
        if not np.ptp(speech):
            raise SystemExit(f"{record.origin} is silent")
        speech = 0.8 * speech / np.abs(speech).max()
        for name, learner in learners().items():
            predicted = learner.run(u=speech[:-1], y=speech[1:])
            print(f"{name:18} {prediction_gain(speech[1:], predicted)[0]:6.2f} dB")
    except rnngen.Error as error:
        raise SystemExit(error) from None


if __name__ == "__main__":
    main()
