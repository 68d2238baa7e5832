"""One module per library. Each runs in a worker, in that library's own environment.

A module gives `versions()` and `offers(problem)`: see `benchmarks.kernels.problem.Offer`.
"""
