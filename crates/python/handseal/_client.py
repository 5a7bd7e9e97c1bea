"""An agent's connection to a gateway."""

import asyncio
import concurrent.futures
import contextlib
import functools
import itertools
import json
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, final

from . import _native
from ._errors import Refused
from ._run import Run
from ._sender import Sender
from ._serving import Handler, Serving, running_loop
from ._threads import start_daemon, uncancellable

# How long closing waits for the handlers that it has cancelled.
_GRACE_SECONDS = 2.0

_open: set["Client"] = set()


@final
class Client(Sender):
    """An agent's connection to a gateway, which reconnects by itself. `Agent.connect` makes one.

    Threads and tasks may share it. What a handler sends with it is sent from inside that run.
    """

    def __init__(self, native: _native.Client) -> None:
        super().__init__(self._start_here)
        self._native, self._process, self._ids = native, os.getpid(), itertools.count()
        self._calls: dict[int, tuple[Future[Any], Callable[[Any], Any]]] = {}
        self._serving: Serving | None = None
        self._has_handler = threading.Lock()
        self._closed: Future[None] = uncancellable()
        _open.add(self)
        start_daemon(self._listen)

    def serve(self, handler: Handler) -> None:
        """Makes the agent reachable, and returns. `handler` is then called for each `Run`.

        A plain one is called on a thread for each run. An `async` one runs on the loop that is
        running now or, if none is, on one of the client's own.
        """
        self._serve(handler).result()

    async def serve_async(self, handler: Handler) -> None:
        """The same."""
        await asyncio.wrap_future(self._serve(handler))

    def wait(self) -> None:
        """Blocks until the client is closed. Raises if the gateway keeps refusing its key."""
        self._check_process()
        self._closed.result()

    async def wait_async(self) -> None:
        """The same."""
        self._check_process()
        await asyncio.wrap_future(self._closed)

    def close(self) -> None:
        """Disconnects. It cancels the runs, and gives their handlers two seconds to end."""
        for futures in self._close():
            # On a loop, waiting would keep its handlers from ending.
            concurrent.futures.wait(futures, 0 if running_loop() else _GRACE_SECONDS)

    async def close_async(self) -> None:
        """The same."""
        for futures in self._close():
            ended = asyncio.gather(*map(asyncio.wrap_future, futures), return_exceptions=True)
            await asyncio.wait([ended], timeout=_GRACE_SECONDS)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close_async()

    @contextlib.contextmanager
    def _connecting(self) -> Iterator[Future[Any]]:
        try:
            yield self._start('{"connect":{}}', bool)
        except BaseException:
            self.close()
            raise

    def _serve(self, handler: Handler) -> Future[None]:
        self._check_process()
        serving, ready = Serving(handler, self._native, self._closed), uncancellable()
        if not self._has_handler.acquire(blocking=False):
            raise RuntimeError("this client has a handler already")
        self._serving = serving

        def report(started: Future[Any]) -> None:
            if started.exception():
                self._has_handler.release()
            _settle(ready, None, started.exception())

        self._start('{"serve":{}}', bool).add_done_callback(report)
        return ready

    def _close(self) -> Iterator[list[Future[None]]]:
        """What to wait for, in turn."""
        if self._process == os.getpid():
            self._native.close()
            yield [self._closed]
            yield self._serving.others() if self._serving else []

    def _check_process(self) -> None:
        if self._process != os.getpid():
            raise Refused("the client belongs to the parent of a fork: connect again", "closed")

    def _start_here(self, call: str, read: Callable[[Any], Any]) -> Future[Any]:
        run = self._serving.enclosing() if self._serving else None
        return run.client._start(call, read) if run else self._start_in(None, call, read)

    def _start_in(
        self, scope: _native.Scope | None, call: str, read: Callable[[Any], Any]
    ) -> Future[Any]:
        self._check_process()
        id, future = next(self._ids) % 2**32, uncancellable()
        self._calls[id] = future, read
        try:
            self._native.start(id, call, scope)
        except Exception:
            del self._calls[id]
            raise
        return future

    def _listen(self) -> None:
        while True:
            kind, id, text, scope, error = self._native.next()
            members = json.loads(text or "null")
            if kind == "done":
                future, read = self._calls.pop(id)
                _settle(future, None if error else read(members), error)
            elif kind == "run" and self._serving:
                client = Sender(functools.partial(self._start_in, scope))
                self._serving.begin(id, Run(members, client))
            elif kind == "cancelled" and self._serving:
                self._serving.cancel(id)
            elif kind == "closed":
                _open.discard(self)
                return _settle(self._closed, None, error)


def close_all() -> None:
    for client in _open.copy():
        client.close()


def _settle(future: Future[Any], result: object, error: BaseException | None) -> None:
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
