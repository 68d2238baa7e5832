"""Derives recursions from a step, by two transformations that compose: `linearize` and `transpose`."""
