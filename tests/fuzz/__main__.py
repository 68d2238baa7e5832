"""Coverage-guided fuzzing, with atheris: `pip install -e '.[fuzz]'`, then

    python tests/fuzz TARGET [--raw] -max_total_time=60

TARGET is specs, compiler, models or learners. Mutation follows the file's structure, unless --raw leaves it
to libFuzzer, which takes the other options. An input that raises anything but rnngen.Error, takes over 20 s
or needs over 2 GB is saved as crash-*, timeout-* or oom-*: add it to tests/test_fuzz.py once it is fixed.
"""

import argparse
import os
import random
import sys
import tempfile
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[2])
os.environ.setdefault("RNNGEN_CACHE", str(Path(__file__).parents[2] / "build" / "test-cache"))
with atheris.instrument_imports(include=["rnngen"], enable_loader_override=False):
    from tests.fuzz.targets import TARGETS

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("target", choices=TARGETS)
parser.add_argument("--raw", action="store_true")
arguments, others = parser.parse_known_args()
target = TARGETS[arguments.target]


def mutate(data, most, seed):
    return target.mutate(data, random.Random(seed))[:most]


with tempfile.TemporaryDirectory() as folder:
    corpus = Path(folder, "corpus")
    corpus.mkdir()
    for number, seed in enumerate(target.seeds()):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup(
        [sys.argv[0], str(corpus), "-max_len=16384", "-timeout=20", "-print_final_stats=1", *others],
        lambda data: target.run(data, Path(folder, "input")),
        **({} if arguments.raw else {"custom_mutator": mutate}),
    )
    atheris.Fuzz()
