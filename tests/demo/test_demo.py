"""The demo: its data, what it reports, and the whole command."""

import argparse

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.integrate import solve_ivp

import rnngen
from rnngen.cli import demo
from rnngen.demo.comparison import Comparison, Curves, compare
from rnngen.demo.table import table, verdict
from rnngen.demo.tasks import chapter_tasks, example_3, lorenz


def run(*words):
    parser = argparse.ArgumentParser()
    demo.add_arguments(parser)
    return demo.run(parser.parse_args(map(str, words)))


def test_example_3_obeys_the_plant():
    u, y = example_3()
    assert u.shape == y.shape == (1000, 1)
    assert abs(u).max() <= 1 and abs(y).max() < 1
    before = 8.5 * np.vstack([[0], y[:-1]])
    np.testing.assert_allclose(8.5 * y, before / (1 + before**2) + (2 * u) ** 3, atol=1e-12)


def test_lorenz_follows_the_equations():
    def slope(_, s):
        return [10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 * s[2] / 3]

    u, y = lorenz()
    assert u.shape == y.shape == (1000, 1)
    assert (u[1:] == y[:-1]).all()
    times = 10.01 + 0.05 * np.arange(20)
    exact = solve_ivp(slope, (0, 11), [1, 1, 1], "DOP853", times, rtol=1e-9, atol=1e-9).y[0]
    # RK4 at this step drifts by about 1e-3 over this time; being one step out would show as 0.3.
    np.testing.assert_allclose(25 * u[:20, 0], exact, atol=5e-3)


def test_the_tasks_are_the_chapters():
    def networks(tasks):
        return [(task.network, task.units, task.lags) for task in tasks]

    assert networks(chapter_tasks()) == [("ofrnn", 5, 5), ("frnn", 10, 1)]
    assert networks(chapter_tasks(all_networks=True))[1:3] == [("grnn", 5, 5), ("frnn", 5, 5)]


def test_the_table_reports_whichever_method_wins():
    slow, fast = np.tile([9.0, 8, 7, 6, 5], (8, 1)), np.tile([9.0, 6, 3, 2, 1], (8, 1))

    def comparison(moller, hybrid):
        return Comparison("Task", Curves("Moller", moller, 0.0032), Curves("hybrid", hybrid, 0.0064))

    text = " ".join(table([comparison(slow, fast)]).split())
    assert "Task Moller 5.00 5.00 to 5.00 0/8 2 100 hybrid 1.00 1.00 to 1.00 8/8 1 200" in text
    assert "the hybrid wins (hybrid 8, Moller 0; sign test p = 0.0078)" in text
    text = table([comparison(fast, slow)])
    assert "Moller's method wins" in text and ">4" in text
    assert "no clear winner" in verdict(comparison(slow, np.vstack([fast[:5], slow[:3] + 1])))
    assert "no clear winner" in verdict(comparison(slow, slow))


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--seeds", 0], "--seeds must be"), (["--epochs", -1], "--epochs must be"), (["-o", "a.csv"], ".png")],
)
def test_mistakes(words, message):
    with pytest.raises(rnngen.Error, match=message):
        run(*words)


def test_both_methods_learn_from_the_same_weights():
    comparison = compare(chapter_tasks()[0], seeds=2, epochs=60, after_run=lambda: None)
    moller, hybrid = comparison.moller.errors, comparison.hybrid.errors
    assert (moller[:, 0] == hybrid[:, 0]).all() and moller[0, 0] != moller[1, 0]
    assert (moller[:, -1] != hybrid[:, -1]).all()
    assert (moller[:, -1] < moller[:, 0] / 3).all() and (hybrid[:, -1] < hybrid[:, 0] / 3).all()


def test_the_command(tmp_path, capsys):
    assert run("--seeds", 2, "--epochs", 20, "-o", tmp_path / "curves.png") == 0
    printed = capsys.readouterr().out
    assert "Example 3, OFRNN" in printed and "Lorenz, FRNN" in printed and "20 epochs" in printed
    assert imread(tmp_path / "curves.png").std() > 0
