"""rnngen: a compiler for recurrent models."""

from rnngen.errors import Error

__all__ = ["Error"]
