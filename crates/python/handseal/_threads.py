"""Runs blocking calls off the event loop."""

import asyncio
import contextvars
import functools
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def in_thread(blocking: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The awaitable twin of a call. Cancelling it ends the wait, but the call still finishes."""

    @functools.wraps(blocking)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        call = functools.partial(contextvars.copy_context().run, blocking, *args, **kwargs)
        # Unshielded, or as a task that a closing loop cancels, a call that still waits for a thread
        # would be dropped.
        return await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, call))

    return twin


def start_daemon(work: Callable[..., object], *args: object) -> None:
    """Runs `work` on a thread that does not keep the interpreter from exiting."""
    threading.Thread(target=work, args=args, name="handseal", daemon=True).start()


def uncancellable() -> Future[Any]:
    """A future that is still there to be settled after one of its waiters has been cancelled."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future
