"""rnngen's kernels against JAX, PyTorch and CasADi: `python -m benchmarks.kernels --help`."""
