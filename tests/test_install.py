"""The project installs outside the checkout, and as the docs say. These tests fetch packages with pip.

RNNGEN_NEWEST_PYTHON names a second interpreter to install on.
"""

import importlib.util
import os
import re
import shlex
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.support.page_data import write_record
from tests.support.pages import PAGES, commands, copy_checkout
from tests.support.paths import ROOT
from tests.support.reader import shell

pytestmark = pytest.mark.slow

README, *DOCS = PAGES
PYTHON = Path(sys.base_prefix, "bin", "python3")
NEWEST = os.environ.get("RNNGEN_NEWEST_PYTHON")
JUNK = ("plant.rnn", "measured.csv", "out/plant.c", "rnngen/__pycache__/cli.pyc", "build/kernel.so")
MAIN_JOB = """
rnngen --version
rnngen check narx -D nh=3
rnngen fit statespace train.csv --test test.csv --starts 2 --max-iter 30 -o plant.rnn --report plant.html
rnngen predict plant.rnn test.csv --init 20 -o predicted.csv
rnngen export plant.rnn --dtype float32 -o out
cc -O2 out/plant_selftest.c out/plant.c -lm -o selftest
./selftest
rnngen adapt narx_teacher train.csv -o adapted.csv
"""
# Each is the target's smallest form. The tests are all collected, which shows that their imports are there.
MAKE_SETTINGS = {"PYTEST_ADDOPTS": "-n0 -k 'links_lead or (checkout and DATA_FOLDER)'"}


@pytest.fixture
def clone(tmp_path):
    folder = copy_checkout(tmp_path / "rnngen")
    identity = "-c user.name=test -c user.email=test@invalid -c commit.gpgsign=false"
    shell(f"git init -q; git add -A; git {identity} commit -q --no-verify -m Start", folder)
    return folder


def build(clone):
    """Gives the sdist, and the wheel that is made from it."""
    shell("python -m build", clone)
    (sdist,), (wheel,) = (clone.glob(f"dist/*.{end}") for end in ("tar.gz", "whl"))
    return sdist, wheel


def install(python, folder, *requirements):
    shell(f"{python} -m venv venv; venv/bin/pip install --no-compile {shlex.join(requirements)}", folder)
    return folder / "venv" / "bin"


def run_main_job(programs, folder, **variables):
    folder.mkdir()
    write_record(folder / "train.csv")
    write_record(folder / "test.csv", seed=1)
    output = shell(MAIN_JOB, folder, programs, RNNGEN_CACHE=str(folder / "cache"), **variables)
    assert str(programs.parent) in shell("python -c 'import rnngen; print(rnngen)'", folder, programs)
    score = re.search(r"^test \(test.csv\) +y +(\S+)", output, re.M)
    assert float(score[1]) < 0.05, output  # the output's spread is 0.17
    return output


@pytest.mark.parametrize("python", ["this", "newest"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_main_job_with_no_warning(source, python, clone, tmp_path):
    if python == "newest" and not NEWEST:
        pytest.skip("RNNGEN_NEWEST_PYTHON is not set")
    requirement = str(build(clone)[1]) if source == "wheel" else f"git+{clone.as_uri()}"
    programs = install(NEWEST if python == "newest" else PYTHON, tmp_path, requirement)
    clone.rename(tmp_path / "gone")
    output = run_main_job(programs, tmp_path / "job", PYTHONWARNINGS="default")
    assert not re.search(r"[/\\]rnngen[/\\]\S+: \w*Warning", output), output


def test_the_lower_bounds_hold(clone, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    if project["requires-python"] != ">={}.{}".format(*sys.version_info):
        pytest.skip("the oldest libraries have wheels only for the oldest Python")
    oldest = [requirement.replace(">=", "==") for requirement in project["dependencies"]]
    run_main_job(install(PYTHON, tmp_path, str(clone), *oldest), tmp_path / "job")


def test_the_archives_hold_the_project_and_nothing_else(clone):
    tracked = set(shell("git ls-files", clone).splitlines())
    for name in JUNK:
        (clone / name).parent.mkdir(exist_ok=True)
        (clone / name).touch()
    sdist, wheel = build(clone)
    with tarfile.open(sdist) as archive:
        assert {name.partition("/")[2] for name in archive.getnames()} == tracked - {".ci/run"} | {"PKG-INFO"}
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    wanted = [name for name in tracked if name.startswith(("rnngen/", "templates/"))]
    assert packed == {f"rnngen/{name.removeprefix('rnngen/')}" for name in wanted}


def as_typed(lines, clone):
    """A script in which the project's address is the clone's, and apt changes nothing."""
    script = "\n".join(lines)
    script = re.sub(r"(?m)^git clone \S+.*", f"git clone {clone} rnngen", script)
    script = re.sub(r"git\+[^\s'\"]+", f"git+{clone.as_uri()}", script)
    return re.sub(r"(?m)^(sudo )?apt(-get)? ", "apt-get --simulate ", script)


def test_the_readme_installs_and_each_make_command_runs(clone, tmp_path):
    lines = commands("install", [README])
    (tmp_path / "home").mkdir()
    folder = tmp_path / "home" if any(line.startswith("git clone") for line in lines) else clone
    targets = [
        re.sub(r'(make bench)( ARGS="(.*)")?', r'\1 ARGS="\3 --list"', one) for one in commands("make")
    ]
    assert lines and "make demo" in targets
    # Like Debian's, this pip installs only into a virtual environment.
    settings = MAKE_SETTINGS | {"PIP_REQUIRE_VIRTUALENV": "1", "VIRTUAL_ENV": ""}
    script = as_typed([*lines, "rnngen list", *targets, "test -s demo.png", "git diff --exit-code"], clone)
    shell(script, folder, PYTHON.parent, **settings)


def test_the_other_pages_install_their_extras(clone, tmp_path):
    if not all(importlib.util.find_spec(name) for name in ("casadi", "control", "distributed", "torch")):
        pytest.skip("the extras are not installed, and take gigabytes to fetch")
    # pip finds them where the tests do.
    shell(f"{PYTHON} -m venv venv", tmp_path)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "tests.pth").write_text("\n".join(path for path in sys.path if "-packages" in path))
    output = shell(as_typed(commands("install", DOCS), clone), clone, tmp_path / "venv" / "bin")
    assert "Successfully installed" in output and "does not provide the extra" not in output
