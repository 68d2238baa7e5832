"""generated/ is what `rnngen compile` writes today, whatever Python's hash seed is."""

import os
import subprocess
import sys

import pytest

from tests.support.paths import ROOT

GENERATED = ROOT / "generated"
NAMES = ("grnn", "lrnn", "ofrnn", "frnn")
REGENERATE = f"for name in {' '.join(NAMES)}; do rnngen compile $name -o generated; done"
COMPILE_ALL = f"""
import sys
from tests.support.paths import EXAMPLES, FIXTURES, ROOT
from rnngen.cli import main
sys.exit(max(main(["compile", name, "-o", sys.argv[1]]) for name in {NAMES}))
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.[ch]")}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("generated") for _ in range(2)]
    for seed, folder in enumerate(folders):
        environment = {**os.environ, "PYTHONHASHSEED": str(seed)}
        subprocess.run([sys.executable, "-c", COMPILE_ALL, folder], env=environment, check=True)
    return [contents(folder) for folder in folders]


def test_the_output_is_the_same_under_any_hash_seed(outputs):
    assert set(outputs[0]) == {f"{name}.{suffix}" for name in NAMES for suffix in "ch"}
    assert [name for name in outputs[0] if outputs[0][name] != outputs[1][name]] == []


def test_the_committed_files_are_fresh(outputs):
    committed = contents(GENERATED)
    stale = [name for name in {*committed, *outputs[0]} if committed.get(name) != outputs[0].get(name)]
    assert not stale, f"regenerate them: {REGENERATE}"
