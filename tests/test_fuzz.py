"""A seeded sample of what tests/fuzz/ explores, which needs no atheris, and the inputs that once failed."""

import json
import random

import numpy as np
import pytest

from tests.fuzz.targets import TARGETS
from tests.support.paths import FIXTURES


@pytest.mark.parametrize(
    ("name", "count"), [("specs", 200), ("compiler", 30), ("models", 200), ("learners", 40)]
)
def test_damaged_files_work_or_raise_an_error_of_rnngens(name, count, tmp_path):
    target, rng = TARGETS[name], random.Random(0)
    seeds = target.seeds()
    accepted = sum(
        target.run(target.mutate(rng.choice(seeds), rng), tmp_path / "input") for _ in range(count)
    )
    assert 0 < accepted < count


@pytest.mark.parametrize(
    "entries",
    [
        {"prior": {"states": [[1e308] * 3] * 2, "noise": [1], "correlation": [0]}},
        {"name": "\x1b[2J", "spec": ""},
    ],
    ids=["states that overflow when squared", "control characters in a message"],
)
def test_a_model_that_once_failed_is_refused(entries, tmp_path):
    content = json.loads((FIXTURES / "format1" / "fitted.rnn").read_bytes()) | entries
    assert not TARGETS["models"].run(json.dumps(content).encode(), tmp_path / "input")


def test_control_characters_in_a_learner_stay_out_of_the_message(tmp_path):
    arrays = dict(np.load(FIXTURES / "format1" / "rtrl.npz"))
    described = json.loads(arrays["description"].tobytes()) | {"name": "\x1b[2J", "spec": {}}
    arrays["description"] = np.frombuffer(json.dumps(described).encode(), np.uint8)
    np.savez(tmp_path / "damaged.npz", **arrays)
    assert not TARGETS["learners"].run((tmp_path / "damaged.npz").read_bytes(), tmp_path / "input")
