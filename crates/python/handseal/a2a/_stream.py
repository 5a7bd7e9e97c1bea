"""Seals a stream, in which the rules may hold an event back until the next comes."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from a2a.server.context import ServerCallContext
from a2a.server.events import Event

from ._call import Call
from ._wire import EXTENSION, LOOKAHEAD_SECONDS

_Item = Event | BaseException | None


async def sealed(
    events: AsyncGenerator[Event, None], call: Call, context: ServerCallContext
) -> AsyncGenerator[Event, None]:
    clock, deadline = asyncio.get_running_loop().time, None
    async with aclosing(_Reader(events)) as reader:
        while True:
            arrived = await reader.wait(None if deadline is None else deadline - clock())
            item = reader.take() if arrived else None
            event = item if isinstance(item, Event) else None
            ended = arrived and event is None
            # In warn mode a call can lose its guard after it was admitted.
            if context.state[EXTENSION]:
                ready, holds = await call.stream(event, ended=ended)
            else:
                ready, holds = [] if event is None else [event], False
            if ready or deadline is None:
                deadline = clock() + LOOKAHEAD_SECONDS if holds else None
            for each in ready:
                yield each
            if isinstance(item, BaseException):
                raise item
            if ended:
                return


class _Reader:
    """A stream's events, then its error or `None`. One task reads it all, for its context's sake."""

    def __init__(self, events: AsyncGenerator[Event, None]) -> None:
        self._wanted = asyncio.Event()
        self._next: asyncio.Future[_Item] = asyncio.get_running_loop().create_future()
        self._reader = asyncio.create_task(self._read_all(events))

    async def wait(self, timeout: float | None) -> bool:
        """Whether the next item has come."""
        if not self._next.done():
            self._wanted.set()
            # Most waits have no limit, and need not pay for one.
            await (self._next if timeout is None else asyncio.wait([self._next], timeout=timeout))
        return self._next.done()

    def take(self) -> _Item:
        taken, self._next = self._next, asyncio.get_running_loop().create_future()
        return taken.result()

    async def aclose(self) -> None:
        self._reader.cancel()
        await asyncio.wait([self._reader])

    async def _read_all(self, events: AsyncGenerator[Event, None]) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    self._add(event)
                    await self._wanted.wait()
            self._add(None)
        except BaseException as error:  # noqa: BLE001 (`sealed` raises it)
            self._add(error)

    def _add(self, item: _Item) -> None:
        self._wanted.clear()
        # If it is done, nobody reads any more.
        if not self._next.done():
            self._next.set_result(item)
