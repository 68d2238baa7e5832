"""Takes the name of a package that rnngen does not depend on; gives it, or says how to install it."""

from __future__ import annotations

import importlib
from typing import Any

from rnngen.errors import Error


class MissingPackageError(Error, ImportError):
    """An optional package is not installed."""


def require(package: str, purpose: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise MissingPackageError(f"{purpose} needs the package {package}: pip install {package}") from None
