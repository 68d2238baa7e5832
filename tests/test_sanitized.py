"""A sample of what tests/sanitized.py runs by the thousand."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests import sanitized
from tests.support.toolchains import find_toolchain

SCRIPT = Path(sanitized.__file__)


@pytest.fixture(autouse=True)
def sanitisers():
    find_toolchain("clang")
    if not Path(sanitized.allocator()).is_absolute():
        pytest.skip("Clang's sanitisers are not installed (on Debian: libclang-rt-dev)")


# Seed 0 reverses a vector, which takes a pointer to the edge of its array.
@pytest.mark.parametrize(
    ("first", "count", "options"),
    [
        (0, 1, ["--quick"]),
        *(pytest.param(first, 10, [], marks=pytest.mark.slow) for first in (1, 11)),
        pytest.param(21, 5, ["--optimised"], marks=pytest.mark.slow),
    ],
)
def test_random_specs_give_the_oracles_numbers(first, count, options):
    done = subprocess.run([sys.executable, SCRIPT, str(first), str(count), *options], capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    assert done.stdout.count(b"passed") == count
