"""Runs blocking calls off the event loop."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def in_thread(blocking: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The awaitable twin of a call. Cancelling it ends the wait, but the call still finishes."""

    @functools.wraps(blocking)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        # Unshielded, a call that still waits for a thread would be dropped.
        return await asyncio.shield(asyncio.to_thread(blocking, *args, **kwargs))

    return twin
