"""Runs blocking calls off the event loop."""

import asyncio
import contextvars
import functools
from collections.abc import Callable, Coroutine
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
