"""Bridges between a `Model` and other tools: SciPy, python-control, CasADi and PyTorch."""
