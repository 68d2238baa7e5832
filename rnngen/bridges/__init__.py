"""Bridges from a model to control tools: SciPy, python-control and CasADi."""
