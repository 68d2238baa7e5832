"""A model's predictions and its file."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import rnngen
from rnngen.errors import DataError, FileError, OptionError
from rnngen.model import Scaling, StatePrior, Training, file
from tests.support.paths import FIXTURES

MINIMAL = (FIXTURES / "format1" / "minimal.rnn").read_text()


@pytest.fixture(scope="module")
def model():
    net, random = rnngen.compile("statespace"), np.random.default_rng(0)
    parameters = net.unpack(random.normal(0, 0.3, net.n_weights)) | {"A": np.diag([0.9, 0.6, -0.5])}
    return rnngen.Model(
        net,
        net.pack(parameters),
        input_scaling=Scaling(np.array([5.0]), np.array([2.0])),
        output_scaling=Scaling(np.array([-100.0]), np.array([30.0])),
        input_names=["débit"],
        state=[0.1, 0.2, 0.3],
        prior=StatePrior(random.normal(size=(20, 3)), np.array([1e-6]), np.zeros(1)),
        training=Training("lm", "converged", history=np.ones(2), validation_history=np.array([1, np.nan])),
    )


U = np.random.default_rng(1).normal(5, 2, (100, 1))


def test_predictions_are_the_network_between_its_scalings(model):
    expected = -100 + 30 * model.network.simulate(model.w, (U - 5) / 2, [0.1, 0.2, 0.3])
    assert np.array_equal(model.predict(U), expected)
    head, state = model.predict(U[:30], return_state=True)
    assert np.vstack([head, model.predict(U[30:], state=state)]) == pytest.approx(expected, rel=1e-12)


def test_y_init_recovers_the_state_through_gaps_and_only_sets_the_state(model):
    y = model.predict(U, state=[1, -1, 0.5])
    known = y[:20].copy()
    known[[0, 4]] = np.nan
    assert model.initial_state(U, known) == pytest.approx([1, -1, 0.5], abs=1e-3)
    assert np.array_equal(model.predict(U, known), model.predict(U, state=model.initial_state(U, known)))
    whole, part = model.predict([U, U[:50]], [known, y[:10]])
    assert whole == pytest.approx(y, abs=0.1) and part == pytest.approx(y[:50], abs=0.1)


def test_mistakes_in_predicting_are_named(model):
    with pytest.raises(DataError, match="only 5"):
        model.predict(U[:5], U[:6])
    with pytest.raises(DataError, match="step 0"):
        model.predict(U * np.nan)
    with pytest.raises(OptionError, match="not both"):
        model.predict(U, U[:5], state=np.zeros(3))
    with pytest.raises(OptionError, match="never reads a measured output"):
        model.one_step(U, U)


def test_a_model_survives_its_file_and_pickling_bit_for_bit(model, tmp_path):
    model.save(tmp_path / "a.rnn")
    loaded = rnngen.load(tmp_path / "a.rnn")
    loaded.save(tmp_path / "b.rnn")
    assert (tmp_path / "a.rnn").read_bytes() == (tmp_path / "b.rnn").read_bytes()
    assert loaded.input_names == ("débit",)
    for twin in (loaded, pickle.loads(pickle.dumps(model))):
        assert np.array_equal(twin.predict(U, U[:9]), model.predict(U, U[:9]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_model_saved_again_on_windows(encoding, tmp_path):
    (tmp_path / "a.rnn").write_bytes(MINIMAL.replace("\n", "\r\n").encode(encoding))
    assert rnngen.load(tmp_path / "a.rnn").predict([3, 1]).tolist() == [[18], [14]]


def test_any_damaged_entry_is_a_file_error_or_harmless(model, tmp_path):
    path = tmp_path / "a.rnn"
    model.save(path)
    content, refused = json.loads(path.read_text()), 0
    for table in (content, *(value for value in content.values() if isinstance(value, dict))):
        for key, good in list(table.items()):
            for table[key] in (None, "x", -1, 10**400, 1e999, [], [[1], 2], [{}], {"a": 1}, [None]):
                path.write_text(json.dumps(content))
                try:
                    assert np.array_equal(rnngen.load(path).w, model.w)
                except FileError:
                    refused += 1
            table[key] = good
    assert refused > 300


@pytest.mark.parametrize(
    ("table", "key", "value"),
    [
        (None, "weights", [[1], 2]),
        (None, "sizes", []),
        ("inputs", "scale", 2),
        ("prior", "noise", [10**400]),
        ("training", "search", [[{}]]),
        ("training", "rmse", [1, 2]),
    ],
)
def test_a_damaged_entry_is_named(model, table, key, value, tmp_path):
    model.save(path := tmp_path / "a.rnn")
    content = json.loads(path.read_text())
    content.get(table, content)[key] = value
    path.write_text(json.dumps(content))
    with pytest.raises(FileError, match=rf"is damaged: .*\b{key}\b"):
        rnngen.load(path)


def test_unknown_keys_are_ignored_at_every_level(model, tmp_path):
    model.save(path := tmp_path / "a.rnn")
    text, content = path.read_text(), json.loads(path.read_text())
    for table in (content, *(content[key] for key in ("inputs", "outputs", "prior", "training"))):
        table["later"] = [{"x": None}]
    path.write_text(json.dumps(content))
    rnngen.load(path).save(path)
    assert path.read_text() == text


def test_predicting_from_a_file_needs_no_heavy_import(model, tmp_path):
    model.save(tmp_path / "a.rnn")
    model.predict(U, U[:5])  # builds the kernels
    code = "import sys, rnngen; rnngen.load(sys.argv[1]).predict([1] * 100, [2] * 5); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.rnn"], text=True).split()
    assert "rnngen.model" in loaded
    assert not {"sympy", "jinja2", "matplotlib", "scipy", "rnngen.export", "rnngen.fitting"} & set(loaded)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (MINIMAL[:-30], "cut short"),
        ("u,y\n1,2", "not an rnngen model"),
        ('{"format": "rnngen-model", "a":' + "[" * 5000, "damaged"),
        (MINIMAL.replace('"version": 1', '"version": 3'), "upgrade"),
        (MINIMAL + " " * 10_000, "over the limit"),
        (MINIMAL.replace("[0.5]", str([0] * 2000)), "1,000 numbers"),
        (MINIMAL.replace("[0.5]", "[" * 7000), "brackets"),
    ],
    ids=range(7),
)
def test_other_files_are_refused(text, words, tmp_path, monkeypatch):
    monkeypatch.setattr(file, "MOST_BYTES", 10_000)
    monkeypatch.setattr(file, "MOST_NUMBERS", 1000)
    monkeypatch.setattr(file, "MOST_MARKS", 6000)
    (tmp_path / "a.rnn").write_text(text)
    with pytest.raises(FileError, match=words):
        rnngen.load(tmp_path / "a.rnn")
