"""Small generated measurements, which stand for the reader's own files in `given/`."""

import numpy as np
import soundfile
from scipy.signal import lfilter

import rnngen
from rnngen.data import write_table


def record(seed=0, steps=300):
    """The input and the noisy output of a slightly nonlinear plant."""
    random = np.random.default_rng(seed)
    u = np.repeat(random.uniform(0, 5, steps // 10), 10)
    return u, lfilter([0, 0.2], [1, -0.8], np.tanh(u / 4)) + 0.01 * random.standard_normal(len(u))


def write_record(path, names=("u", "y"), seed=0):
    write_table(path, list(names), np.column_stack(record(seed)))


def write_sound(path, seed=0):
    k = np.arange(2000)
    noise = np.random.default_rng(seed).standard_normal(len(k))
    soundfile.write(path, 0.4 * np.sin(0.2 * k) + 0.2 * np.sin(0.53 * k) + 0.01 * noise, 8000)


def write_model(path):
    u, y = record()
    rnngen.fit("statespace", u, y, sample_time=0.1, starts=1, max_iter=30).save(path)
