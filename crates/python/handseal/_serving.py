"""Calls a handler for each run: on a thread of its own and, if it is `async`, on an event loop."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeAlias

from . import _native
from ._records import exact, failure_text
from ._run import Run
from ._threads import start_daemon, uncancellable

Handler: TypeAlias = Callable[[Run], str | None | Awaitable[str | None]]
"""A plain or `async` function. What it returns is the reply, and what it raises fails the run."""

_enclosing: contextvars.ContextVar[tuple["Serving", int] | None]
_enclosing = contextvars.ContextVar("handseal.run", default=None)


class Serving:
    """A handler, with the context and the loop in which it was given, and its runs in progress."""

    def __init__(self, handler: Handler, client: _native.Client, closed: Future[None]) -> None:
        if not callable(handler):
            raise TypeError(f"a handler is a function of a run, not {type(handler).__name__}")
        self._handler, self._client, self._closed = handler, client, closed
        self._context, self._loop = contextvars.copy_context(), running_loop()
        self._starting_loop = threading.Lock()
        self._runs: dict[int, Run] = {}

    def enclosing(self) -> Run | None:
        """The run whose handler the caller is in. A task that outlives its run has left it."""
        serving, id = _enclosing.get() or (None, 0)
        return self._runs.get(id) if serving is self else None

    def others(self) -> list[Future[None]]:
        """The ends of the runs in progress, but for the caller's own."""
        return [run._ended for run in self._runs.copy().values() if run is not self.enclosing()]

    def begin(self, id: int, run: Run) -> None:
        self._runs[id] = run
        try:
            start_daemon(self._context.copy().run, self._do, id, run)
        except RuntimeError as error:
            self._finish(id, None, failure_text(error))

    def cancel(self, id: int) -> None:
        if (run := self._runs.get(id)) and not run.cancelled:
            run._cancellation.set_result(None)

    def _do(self, id: int, run: Run) -> None:
        _enclosing.set((self, id))
        reply, failure = None, "the handler failed"
        try:
            reply, failure = self._reply(run), ""
        except BaseException as error:
            failure = failure_text(error)
            if not (run.cancelled and isinstance(error, concurrent.futures.CancelledError)):
                logging.getLogger("handseal").exception("a run in %s failed", run.session)
        finally:
            self._finish(id, reply, failure or None)

    def _reply(self, run: Run) -> str | None:
        """Returns only when the handler has ended, even if it is cancelled."""
        reply = self._handler(run)
        if inspect.isawaitable(reply):
            task = _cancellable(reply, run)
            reply = asyncio.run_coroutine_threadsafe(task, self._handlers_loop()).result()
        if reply is not None and not isinstance(reply, str):
            raise TypeError(f"a handler returns a str or None, not {type(reply).__name__}")
        return reply and exact(reply)

    def _finish(self, id: int, reply: str | None, failure: str | None) -> None:
        run = self._runs.pop(id)
        self._client.finish(id, reply, failure)
        run._ended.set_result(None)

    def _handlers_loop(self) -> asyncio.AbstractEventLoop:
        async def keep(started: Future[asyncio.AbstractEventLoop]) -> None:
            started.set_result(asyncio.get_running_loop())
            await asyncio.gather(asyncio.wrap_future(self._closed), return_exceptions=True)
            await asyncio.gather(*map(asyncio.wrap_future, self.others()))

        with self._starting_loop:
            if self._loop is None:
                started = uncancellable()
                start_daemon(self._context.copy().run, asyncio.run, keep(started))
                self._loop = started.result()
            return self._loop


def running_loop() -> asyncio.AbstractEventLoop | None:
    with contextlib.suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


async def _cancellable(reply: Awaitable[str | None], run: Run) -> str | None:
    task = asyncio.ensure_future(reply)
    asyncio.wrap_future(run._cancellation).add_done_callback(lambda _: task.cancel())
    return await task
