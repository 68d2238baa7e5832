"""The compiler's commands, as a user meets them: output, exit statuses and messages."""

import os
import re
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

import rnngen
from rnngen.cli import COMMANDS, main
from rnngen.spec import builtin_names, load

GAIN = """
description = "Verstärkung"
[inputs]
u = 1
[outputs]
y = 1
[parameters]
"θ" = []
[equations]
y = "θ * u + 0.5 * y(k-1)"
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Takes a command line; gives its status, output and messages. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gain.toml").write_text(GAIN, encoding="utf-8")
    (tmp_path / "broken.toml").write_text(GAIN.replace("* u", "* w"), encoding="utf-8")

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(run, command):
    status, out, _ = run(f"{command} --help")
    assert status == 0 and f"usage: rnngen {command}" in out
    assert run(f"help {command}")[1] == out
    assert re.search(rf"^ +{command} +[A-Z]", run("--help")[1], re.M)


def test_the_version(run):
    assert run("--version") == (0, f"rnngen {version('rnngen')}\n", "")


def test_a_command_imports_no_other():
    script = "import sys, rnngen.cli; rnngen.cli.main(['list']); sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)


@pytest.mark.parametrize("buffering", ["", "1"])
def test_output_that_goes_nowhere_gives_no_traceback(buffering):
    def listing(redirection, **options):
        command = ["sh", "-c", f'"$0" -m rnngen list {redirection}', sys.executable]
        environment = os.environ | {"PYTHONUNBUFFERED": buffering}
        done = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True, **options)
        return done.returncode, done.stderr

    reader, writer = os.pipe()
    os.close(reader)
    assert listing("", stdout=writer) == (141, "")
    os.close(writer)
    assert listing(">&-") == (0, "")
    if os.path.exists("/dev/full"):
        assert listing(">/dev/full") == (1, "rnngen: No space left on device\n")


def test_ctrl_c_gives_no_traceback(tmp_path):
    os.mkfifo(tmp_path / "slow.rnn")
    command = [sys.executable, "-m", "rnngen", "export", "slow.rnn", "-o", "out"]
    process = subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        # A test run that was started in the background passes on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with open(tmp_path / "slow.rnn", "w"):  # returns once the command is reading
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 130)


def test_list_names_and_describes_every_builtin(run):
    status, out, _ = run("list")
    assert status == 0
    assert [line.split()[0] for line in out.splitlines() if not line.startswith(" ")] == builtin_names()
    assert load("grnn").description in out and "nh=5" in out


def test_what_show_prints_is_the_same_spec(run, tmp_path):
    status, out, _ = run("show lstm")
    (tmp_path / "mine.toml").write_text(out, encoding="utf-8")
    assert status == 0 and load("mine.toml").source == load("lstm").source


def test_derive_takes_sizes_and_formats(run):
    assert "A (7 x 7)" in run("derive grnn -D nh=7")[1]
    assert run("derive grnn --format latex")[1].startswith(r"\documentclass")


def test_derive_survives_an_ascii_terminal(run):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "rnngen", "derive", "gain.toml"]
    done = subprocess.run(command, env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"y(k) = \u03b8 * u(k)" in done.stdout


def test_compile_writes_two_files_as_asked(run, tmp_path):
    status, out, _ = run("compile grnn -D nh=3 --dtype float32 --kernels simulate --name tiny -o a/b")
    assert (status, out.split()) == (0, ["a/b/tiny.c", "a/b/tiny.h"])
    assert sorted(os.listdir("a/b")) == ["tiny.c", "tiny.h"]
    header = (tmp_path / "a/b/tiny.h").read_text()
    assert "typedef float tiny_real;" in header and "TINY_N_WEIGHTS 19" in header
    assert "tiny_simulate(" in header and "tiny_gradient(" not in header


@pytest.mark.parametrize(
    ("stem", "name"),
    [("int", "int"), ("2nd-plant", "model_2nd_plant"), ("signal", "signal_model"), ("日本", "model")],
)
def test_export_makes_a_name_of_any_stem(run, stem, name):
    net = rnngen.compile("gain.toml")
    rnngen.Model(net, net.init()).save(f"{stem}.rnn")
    assert run(f"export {stem}.rnn -o out")[0] == 0 and f"{name}.h" in os.listdir("out")


def test_export_can_keep_a_tracking_filter_in_float32(run, tmp_path):
    net = rnngen.compile("gain.toml")
    rnngen.Model(net, net.init()).save("gain.rnn")
    for option, has_double in (("", True), ("--factored", False)):
        assert run(f"export gain.rnn --dtype float32 --learn ekf --q 1e-5 {option} -o .")[0] == 0
        assert bool(re.search(r"^ +double ", (tmp_path / "gain.h").read_text(), re.M)) == has_double


def test_check_passes_and_can_fail(run, monkeypatch):
    status, out, err = run("check gain.toml --seed 3")
    assert (status, err) == (0, "") and "H v" in out and "FAILED" not in out
    hvp = rnngen.Objective.hvp
    monkeypatch.setattr(rnngen.Objective, "hvp", lambda *args: hvp(*args) * (1 + 1e-6))
    status, out, err = run("check gain.toml")
    assert status == 1 and "FAILED" in out and "failed 2 of" in err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("comple grnn", 2, "Did you mean compile?"),
        ("--nothing", 2, "unrecognized"),
        ("compile grnn --dtpye float32 -o out", 2, "Did you mean --dtype?"),
        ("export plant.rnn --q 0.1 -o out", 1, "add --learn"),
        ("show lsmt", 1, "lstm"),
        ("derive missing.toml", 1, "neither a built-in spec nor a file"),
        ("derive .", 1, "cannot read"),
        ("derive broken.toml", 1, "broken.toml:10"),
        ("derive grnn --format pdf", 2, "latex"),
        ("derive grnn -D nh", 2, "nh=20"),
        ("derive grnn -D hn=3", 1, "hn"),
        ("check grnn --seed -1", 1, "--seed"),
        ("check grnn --dtype float16", 2, "float32"),
        ("compile grnn", 2, "-o"),
        ("compile grnn -D nh=-1 -o out", 1, "nh"),
        ("compile grnn --name ../up -o out", 1, "must be a letter"),
        ("compile grnn --name math -o out", 1, "system's header"),
        ("compile grnn --kernels hessian -o out", 2, "hvp"),
        ("compile grnn --batch --kernels jacobian -o out", 1, "no jacobian"),
        ("compile gain.toml -o broken.toml", 1, "cannot write"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(run, line, status, message):
    found, out, err = run(line)
    assert (found, out) == (status, "") and message in err
    assert sorted(os.listdir()) == ["broken.toml", "gain.toml"]


def test_compile_replaces_only_its_own_files(run, tmp_path):
    command = "compile grnn --kernels simulate -o ."
    assert run(command)[0] == run(command)[0] == 0
    (tmp_path / "grnn.h").write_text("/* mine */")
    status, _, err = run(command)
    assert status == 1 and "grnn.h exists" in err
    assert (tmp_path / "grnn.h").read_text() == "/* mine */"
