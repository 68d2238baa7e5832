"""Error codes and spikes are set aside and named. What a plant or a converter really does is not."""

import numpy as np
import pandas as pd
import pytest

import rnngen
from rnngen.cli import main
from rnngen.model.training import SetAside
from rnngen.report import assess
from tests.support.plants import lag, levels, noise, rms

pytestmark = pytest.mark.filterwarnings("error")
ROWS = [140, 141, 505, 933]


def oven(seed):
    power = np.round(50 + 50 * levels(seed, 1200, 40))
    return pd.DataFrame({"power": power, "heat": 20 + 0.2 * lag(power, 30) + noise(seed, len(power), 0.03)})


def fitted(frames):
    return rnngen.fit("linear", data=frames, inputs="power", outputs="heat")


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("heat", [85, 85, -127, 85]),
        ("heat", [9.9e37] * 4),
        ("heat", [38.5, 39, 21.5, 22]),
        ("power", [-9999] * 4),
    ],
)
def test_bad_values_are_named_by_row_and_cost_nothing(column, values):
    frame, test = oven(0), oven(1)
    frame.loc[ROWS, column] = values
    given = frame.copy()
    with pytest.warns(
        rnngen.Warning, match=rf"4 values of {column} .* rows 141 \(.*, 142 \(.*, 506 \(.*, 934 \("
    ):
        model = fitted(frame)
    entries = tuple(SetAside(0, row, column, value) for row, value in zip(ROWS, values, strict=True))
    assert model.training.set_aside == entries
    assert rms((model.predict(test, test.heat[:30])[:, 0] - test.heat)[30:]) < 0.032
    assert 0 <= model.input_range.min() < model.input_range.max() <= 100
    assert frame.equals(given)


def test_a_row_is_counted_within_its_record():
    frames = [oven(0), oven(1)]
    frames[1].loc[77, "heat"] = -127
    with pytest.warns(rnngen.Warning, match=r"1 value of heat .* row 78 of record 2 \(-127\)"):
        assert fitted(frames).training.set_aside == (SetAside(1, 77, "heat", -127),)


def saturation():
    u = levels(0, 1200)
    return u, np.minimum(lag(u, 6) + noise(0, 1200, 0.01), 0.5)


def quantisation():
    u = levels(0, 1200)
    return u, np.round(2 * lag(u, 6) + noise(0, 1200, 0.03))


def dosing_pulses():
    u = np.abs(noise(1, 1200, 0.01))
    u[[100, 390, 700, 1010]] = 25
    return u, lag(u, 12) + noise(0, 1200, 0.01)


def real_peaks():
    u = 0.1 * levels(0, 1200)
    u[[200, 650, 900]] = 6, 9, 7
    return u, lag(u, 0.4) + noise(0, 1200, 0.01)


@pytest.mark.parametrize("record", [saturation, quantisation, dosing_pulses, real_peaks])
def test_real_values_are_kept(record):
    u, y = record()
    model = rnngen.fit("linear", u, y)
    assert model.training.set_aside == ()
    assert model.input_range.ravel().tolist() == [u.min(), u.max()]
    assert model.training.rmse < 0.35 * y.std()


@pytest.fixture(scope="module")
def coded():
    frame = oven(0)
    frame.loc[ROWS, "power"] = -9999
    with pytest.warns(rnngen.Warning, match="set aside 4 values of power"):
        return frame, fitted(frame)


def test_input_codes_that_were_set_aside_are_not_out_of_range(coded, tmp_path, capsys):
    frame, model = coded
    assert "set aside 4 values of power" in str(assess(model, frame, linear=model))
    frame.to_csv(tmp_path / "oven.csv", index=False)
    assert main(["fit", "linear", str(tmp_path / "oven.csv"), "--inputs=power", "--outputs=heat"]) == 0
    printed = "".join(capsys.readouterr())
    assert printed.count("set aside 4 values of power") == 1
    assert "has not seen" not in printed


def test_a_test_input_out_of_range_is_warned_of_once_and_not_for_the_baseline(coded):
    frame, model = coded
    with pytest.warns(rnngen.Warning, match="has not seen such values") as caught:
        assessment = assess(model, frame, 3 * oven(1) - [0, 40], linear=model)
        assessment.html()
    assert sum("has not seen" in str(each.message) for each in caught) == 1
    assert assessment.linear.input_range is not None
