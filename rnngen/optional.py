"""Imports a package that rnngen does not depend on, or says how to install it."""

import importlib
from typing import Any

from rnngen.errors import Error


class MissingPackageError(Error, ImportError):
    """An optional package is not installed."""


def require(module: str, purpose: str, package: str = "") -> Any:
    """Imports a module for a purpose. `package` is what pip calls it, if that differs."""
    top = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in (top, module):
            raise
        package = package or top
        raise MissingPackageError(f"{purpose} needs the package {package}: pip install {package}") from None
