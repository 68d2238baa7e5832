"""Scores, residual correlations and the HTML page."""

import re
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
import soundfile

import rnngen
from rnngen.data import read_records
from rnngen.model import Training
from rnngen.model.series import fed_with_targets
from rnngen.model.training import SetAside
from rnngen.report import assess, baseline
from rnngen.report.baseline import _is_baseline
from rnngen.report.correlation import autocorrelation, cross_correlation
from rnngen.spec import parse
from tests.support.grey_box import first_order

GAIN = "# </pre><script>alert(1)</script>\n" + first_order("gain * u", pole="[]", gain="[]")
ODD = '<img src="x" onerror="a()"> $\\frac{$ 水位'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def network():
    return rnngen.Network(parse(GAIN, "gain.toml"), np.dtype(float))


@pytest.fixture
def doubler(network):
    return rnngen.Model(network, [0, 2])


def test_scores_leave_out_the_first_the_missing_and_the_weightless(doubler):
    table = {"u": [9, 1, 2, 3, 4, 5], "y": [0, 3, np.nan, 5, 1e6, 11], "w": [1, 1, 1, 1, 0, 1]}
    (test,) = assess(doubler, test=read_records(table, "u", "y", "w"), init=1).tests
    assert test.scores.rmse == pytest.approx([1])
    assert test.scores.fit == pytest.approx([100 * (1 - 1 / np.std([3, 5, 11]))])


def test_only_the_first_outputs_reach_the_model(network):
    model, u = rnngen.Model(network, [0.99, 1]), np.sin(np.arange(600))
    y = model.predict(u, state=[7.0])[:, 0]
    spoilt = np.where(np.arange(600) < 50, y, -y)
    with pytest.warns(rnngen.Warning, match="no better than a constant.* test 2"):
        clean, other = assess(model, test=[{"u": u, "y": y}, {"u": u, "y": spoilt}]).tests
    assert clean.scores.rmse[0] < 1e-4
    assert np.array_equal(clean.predicted, other.predicted)


def test_training_records_are_pooled_and_a_better_linear_model_is_pointed_out(network, doubler):
    records = [{"u": np.arange(n), "y": 2 * np.arange(n) + error} for n, error in ((30, 1.0), (10, 3.0))]
    result = assess(doubler, records, init=0, linear=rnngen.Model(network, [0, 2.5]))
    assert result.training[0].scores.rmse == pytest.approx([np.sqrt((30 + 10 * 9) / 40)])
    assert "linear model predicts" not in str(result)
    with pytest.warns(rnngen.Warning, match="predicts y better on training"):
        result = assess(rnngen.Model(network, [0, 3]), records, linear=doubler)
    assert "the linear model predicts y better on training" in str(result)


def test_correlations_match_their_definition_within_each_record():
    random = np.random.default_rng(0)
    u, errors = random.normal(size=(2, 500))
    errors[3:] += u[:-3]
    errors[[7, 300]] = np.nan
    e, v = (np.nan_to_num(x - np.nanmean(x)) for x in (errors, u))

    def direct(a, b, lag):
        same_record = (np.arange(lag, 500) < 200) == (np.arange(500 - lag) < 200)
        return (a[lag:] * b[: 500 - lag] * same_record).sum() / np.sqrt((a @ a) * (b @ b))

    cross, own = cross_correlation(errors, u, [200, 300]), autocorrelation(errors, [200, 300])
    assert cross.values == pytest.approx(
        [direct(e, v, n) if n >= 0 else direct(v, e, -n) for n in cross.lags]
    )
    assert own.values == pytest.approx([direct(e, e, lag) for lag in own.lags])
    assert cross.lags[cross.values.argmax()] == 3


@pytest.mark.parametrize("smoothing", [1, 20])
def test_chance_leaves_the_band_one_time_in_a_hundred(smoothing):
    random, outside = np.random.default_rng(1), []
    for _ in range(200):
        errors, u = (np.convolve(random.normal(size=3000), np.ones(smoothing), "same") for _ in range(2))
        outside.append(cross_correlation(errors, u, [3000]).outside)
    assert 0.004 < np.mean(outside) < 0.02


def test_a_long_record_gives_a_small_page_that_stands_alone_and_keeps_text_as_text(network, tmp_path):
    training = Training("lm", "converged", history=np.geomspace(1, 0.01, 9), validation_history=np.ones(9))
    model = rnngen.Model(network, [0, 2], input_names=[f"in {ODD}"], output_names=[ODD], training=training)
    u, noise = np.random.default_rng(0).normal(size=(2, 100_000))
    with matplotlib.rc_context({"text.usetex": True}):
        assess(model, test={f"in {ODD}": u, ODD: 2 * u + noise}).save(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert (tmp_path / "page.html").stat().st_size < 600_000
    # The responses, the overview, two close-ups, two correlations and the learning curve.
    assert page.tags.count("img") == 7
    assert "script" not in page.tags
    assert all(link.startswith(("data:image/svg+xml", "#")) for link in page.links)
    assert f"Residuals with in {ODD}" in page.text
    assert GAIN in page.text


@pytest.mark.filterwarnings("error", "ignore:y diverges:rnngen.Warning")
@pytest.mark.parametrize(
    ("pole", "y", "shown"),
    [(10, np.arange(3000.0), "diverged"), (0, np.full(40, 2.0), "0.000"), (0, [5.0], "3.000")],
    ids=["diverged", "exact and constant", "one sample"],
)
def test_degenerate_records_still_give_both_reports(network, pole, y, shown):
    result = assess(rnngen.Model(network, [pole, 2]), test={"u": np.ones(len(y)), "y": y}, init=0)
    for text in (str(result), Page(result.html()).text):
        assert shown in text
        assert "nan" not in text.split()


def test_a_name_cannot_steer_the_terminal(network):
    model = rnngen.Model(network, [0, 2], input_names=["\x1b[2J"])
    assert "y from ?[2J" in str(assess(model, test={"a": [1, 2], "y": [2, 4]}, inputs="a"))


@pytest.mark.parametrize("options", [{}, {"test": {"u": [1], "y": [2]}, "init": 1}, {"test": {"v": [1]}}])
def test_mistakes_are_errors(doubler, options):
    with pytest.raises(rnngen.Error):
        assess(doubler, **options)


def test_an_edited_copy_of_the_linear_spec_still_gets_a_baseline():
    plain = rnngen.spec.load("linear")
    edited = rnngen.spec.parse(plain.source.replace("C @ x", "C @ tanh(x)"))
    assert edited.name == "linear" and _is_baseline(plain) and not _is_baseline(edited)
    assert _is_baseline(fed_with_targets(plain))


def trained(network, w, **facts):
    return rnngen.Model(network, w, training=Training("lm", "converged", **facts))


def noisy(seed=0):
    u, noise = np.random.default_rng(seed).normal(size=(2, 400))
    return {"u": u, "y": 2 * u + 0.1 * noise}


def test_the_held_out_error_has_a_row_or_is_said_to_be_absent(network):
    data = noisy()
    model = trained(network, [0, 2], validation_rmse=np.array([1.5]), findings=("There is no feedthrough",))
    result = assess(model, data, noisy(1), linear=False)
    nrmse = 1.5 / data["y"][40:].std()
    assert re.search(rf"^training .*\nheld out +y +1.500 +{nrmse:.4f} .*\ntest", str(result), re.M)
    for text in (str(result), Page(result.html()).text):
        assert "held out" in text and "There is no feedthrough." in text
    text = str(assess(trained(network, [0, 2]), data, linear=False))
    assert "No data was held out" in text and "\nheld out" not in text


def test_arx_exposes_a_wrong_model_and_not_a_right_one(network):
    with pytest.warns(rnngen.Warning, match="the ARX model predicts y better on t"):
        assess(trained(network, [0, 1.8]), noisy(), noisy(1), linear=False)
    assert "Warning" not in str(assess(trained(network, [0, 2]), noisy(), noisy(1), linear=False))


def test_a_noise_model_is_not_blamed_for_its_free_run_on_the_training_data(network):
    with pytest.warns(rnngen.Warning, match="better on test"):
        text = str(
            assess(trained(network, [0, 1.8], criterion="innovations"), noisy(), noisy(1), linear=False)
        )
    (warning,) = re.findall("Warning.*", text)
    assert "better on test" in warning and "feedback or drift" in warning


def test_a_fit_no_better_than_the_mean_is_pointed_out(network):
    with pytest.warns(rnngen.Warning, match="y no better than a constant, the mean, on test"):
        assess(rnngen.Model(network, [0, 0.01]), test=noisy())
    assert "no better" not in str(assess(rnngen.Model(network, [0, 0.5]), test=noisy()))


def test_values_set_aside_leave_the_scores_the_baselines_and_the_callers_data_alone(network, monkeypatch):
    data = noisy()
    data["u"][100] = (data["u"][99] + data["u"][101]) / 2
    data["y"][100], data["y"][200] = 2 * data["u"][100], np.nan
    (clean,) = assess(trained(network, [0, 2]), data, linear=False).training
    data["u"][100], data["y"][200] = -999, 9999
    entries = SetAside(0, 100, "u", -999), SetAside(0, 200, "y", 9999)
    elsewhere = SetAside(0, 300, "y", 77), SetAside(0, 400, "y", 1), SetAside(1, 0, "y", 1)
    model, records = trained(network, [0, 2], set_aside=entries + elsewhere), read_records(data, "u", "y")
    with pytest.warns(rnngen.Warning, match="no better than a constant"):
        result = assess(model, records, records, linear=False)
    assert result.training[0].scores.rmse == pytest.approx(clean.scores.rmse)
    assert result.training[0].arx_scores.rmse == pytest.approx(clean.arx_scores.rmse)
    assert "leave out 2 values" in str(result)
    assert result.tests[0].scores.rmse > 100

    monkeypatch.setattr(baseline, "read_measurements", lambda _, __, records, *___: records)
    monkeypatch.setattr(baseline, "train", lambda _, given, *__: given)
    (seen,) = baseline.linear_model(model, records)
    assert np.nanmax(np.abs([seen.u, seen.y])) < 10


def test_the_page_gives_the_source_row_of_each_value_set_aside(network):
    kept = np.delete(np.arange(400), [10, 11])
    data = {"time": kept * 0.5} | {name: values[kept] for name, values in noisy().items()}
    data["y"][48] = 9999
    model = trained(network, [0, 2], set_aside=(SetAside(0, 50, "y", 9999), SetAside(3, 7, "u", -1)))
    with pytest.warns(rnngen.Warning, match="rows are lost|inputs are missing"):
        html = assess(model, data, linear=False).html()
    assert "<td>51</td><td>49</td><td>9999</td>" in html
    assert "<td>8</td><td>-</td><td>-1</td>" in html


def test_audio_gets_its_error_to_signal_ratio(network, tmp_path):
    dry = 0.2 + noisy()["u"] / 10
    for name, values in (("dry", dry), ("wet", 2 * dry)):
        soundfile.write(tmp_path / f"{name}.wav", values, 8000, "DOUBLE")
    pair = [tmp_path / "dry.wav", tmp_path / "wet.wav"]
    with pytest.warns(rnngen.Warning, match="ARX model predicts y better"):
        text = str(assess(rnngen.Model(network, [0, 1.8]), pair, init=0, linear=False))
    assert re.search(r"fit % +ESR +ARX ESR\ntraining .* 0.01000 ", text)
