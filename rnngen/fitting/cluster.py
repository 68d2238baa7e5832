"""Adapts a Dask client to an executor whose futures always end, and that knows when it has no workers."""

import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import suppress
from math import inf
from threading import Thread
from time import monotonic
from typing import Any

# How often the scheduler is asked for its workers, and how long it may take to answer.
_ASK_SECONDS, _ANSWER_SECONDS = 1.0, 2.0


class DaskExecutor(Executor):
    """Dask's own executor leaves a future pending for ever if its result is lost on the way back."""

    def __init__(self, client: Any, options: Mapping[str, Any]) -> None:
        self._client, self._options = client, {**options, "pure": False}
        self._asked, self._no_workers = -inf, False

    def submit(self, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def relay() -> None:
            with suppress(InvalidStateError):  # It was cancelled here.
                try:
                    outcome = theirs.result()
                except BaseException as error:
                    ours.set_exception(error)
                else:
                    ours.set_result(outcome)

        def cancel(_: object) -> None:
            if ours.cancelled():
                with suppress(Exception):  # A closed client has nothing left to cancel.
                    theirs.cancel()

        theirs = self._client.submit(task, *args, **self._options, **kwargs)
        ours: Future[Any] = Future()
        ours.add_done_callback(cancel)
        Thread(target=relay, name="rnngen-dask", daemon=True).start()
        return ours

    def has_no_workers(self) -> bool:
        """Whether it has no worker. Its tasks would wait for one for ever."""
        if monotonic() - self._asked > _ASK_SECONDS:
            try:
                self._no_workers = not self._client.nthreads(callback_timeout=_ANSWER_SECONDS)
            except Exception:  # A lost scheduler shows in many ways.
                self._no_workers = True
            self._asked = monotonic()
        return self._no_workers


def adapted(executor: Any) -> Any:
    """A DaskExecutor for a Dask client, or for what its `get_executor` gave. Any other stays as it is."""
    if (distributed := sys.modules.get("distributed")) is None:
        return executor
    if isinstance(executor, distributed.cfexecutor.ClientExecutor):
        return DaskExecutor(executor._client, executor._kwargs)
    return DaskExecutor(executor, {}) if isinstance(executor, distributed.Client) else executor
