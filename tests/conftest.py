import os
from pathlib import Path

# The tests' hundreds of kernels stay out of the user's own cache.
os.environ.setdefault("RNNGEN_CACHE", str(Path(__file__).parents[1] / "build" / "test-cache"))
