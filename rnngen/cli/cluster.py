"""Connects to a Dask scheduler, so that a fit's starts can run on its workers."""

import importlib.util
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from rnngen.errors import OptionError

CONNECT_SECONDS = 5.0


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    # Dask would take an empty address as the wish for a new cluster.
    if not address.strip():
        raise OptionError("--scheduler needs an address, such as tcp://HOST:8786")
    try:
        distributed = importlib.import_module("distributed")
    except ImportError:
        raise OptionError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        # A client that fails on a malformed address hangs as it is deleted.
        if not 0 < distributed.comm.get_address_host_port(address)[1] < 2**16:
            raise ValueError("the port must be from 1 to 65535")
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(
            f"no Dask scheduler answers at {address}: {error}. "
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from error
    with client:
        try:
            client.run(importlib.util.find_spec, "rnngen.fitting")
        except ImportError as error:
            raise OptionError(f"a worker of {address} cannot import rnngen: install it there") from error
        yield client.get_executor()
