"""Tells a caller where each streamed artifact ends, so that it can close the boundary there.

Many executors never set `last_chunk`. The end of such an artifact shows only in a later event, and
a client's interceptor can add none, so the server sends an empty chunk to carry the closing marker.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing

from a2a.server.events import Event
from a2a.types import Artifact, Part, Task, TaskArtifactUpdateEvent

from ._content import ends_turn
from ._text import appends, has_text, texts

_LOOKAHEAD_SECONDS = 0.2
"""How long a first chunk waits to learn whether it is the whole artifact, as most are."""

Notes = dict[str, object]


async def with_ends(
    events: AsyncGenerator[Event, None],
) -> AsyncGenerator[tuple[Event, Notes], None]:
    """Each event with its seal's notes: `open` if its artifacts may go on, `added` if it is ours."""
    closers: dict[str, TaskArtifactUpdateEvent] = {}
    async with aclosing(_Lookahead(events)) as ahead:
        while True:
            event = await ahead.take()
            for id in [id for id in closers if _ends(event, id)]:
                yield closers.pop(id), {"added": True}
            if event is None:
                return
            if isinstance(event, BaseException):
                raise event
            continues = await _continues(event, ahead)
            if isinstance(event, Task | TaskArtifactUpdateEvent):
                for artifact in texts(event):
                    if isinstance(artifact, Artifact) and not continues:
                        closers.pop(artifact.artifact_id, None)
                    elif isinstance(artifact, Artifact) and has_text(artifact):
                        closers[artifact.artifact_id] = _closer(event, artifact.artifact_id)
            yield event, {"open": True} if continues else {}


async def _continues(event: Event, ahead: "_Lookahead") -> bool:
    if isinstance(event, Task):
        return bool(event.artifacts) and not ends_turn(event)
    if not isinstance(event, TaskArtifactUpdateEvent) or event.last_chunk:
        return False
    if event.append or not has_text(event.artifact):
        return True
    try:
        return await asyncio.wait_for(
            ahead.has_more(event.artifact.artifact_id), _LOOKAHEAD_SECONDS
        )
    except asyncio.TimeoutError:
        return True


def _is_about(event: object, id: str) -> bool:
    return isinstance(event, TaskArtifactUpdateEvent) and event.artifact.artifact_id == id


def _ends(event: object, id: str) -> bool:
    """Whether nothing more can be appended in this turn to the text that the artifact has."""
    if isinstance(event, Task) or not isinstance(event, Event):
        return True
    return ends_turn(event) or (_is_about(event, id) and not appends(event))


def _closer(event: Task | TaskArtifactUpdateEvent, id: str) -> TaskArtifactUpdateEvent:
    return TaskArtifactUpdateEvent(
        task_id=event.id if isinstance(event, Task) else event.task_id,
        context_id=event.context_id,
        artifact=Artifact(artifact_id=id, parts=[Part(text="")]),
        append=True,
    )


_Item = Event | BaseException | None


class _Lookahead:
    """A stream's events, then its error or `None`. One task reads it all, for its context's sake."""

    def __init__(self, events: AsyncGenerator[Event, None]) -> None:
        self._read: deque[_Item] = deque()
        self._wanted, self._arrived = asyncio.Event(), asyncio.Event()
        self._reader = asyncio.create_task(self._read_all(events))

    async def take(self) -> _Item:
        await self._peek(0)
        return self._read.popleft()

    async def has_more(self, id: str) -> bool:
        """Whether a chunk is appended to the artifact before it ends."""
        at = 0
        while not _ends(item := await self._peek(at), id):
            if _is_about(item, id):
                return True
            at += 1
        return False

    async def aclose(self) -> None:
        self._reader.cancel()
        await asyncio.wait([self._reader])

    async def _peek(self, at: int) -> _Item:
        while len(self._read) <= at:
            self._arrived.clear()
            self._wanted.set()
            await self._arrived.wait()
        return self._read[at]

    async def _read_all(self, events: AsyncGenerator[Event, None]) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    self._add(event)
                    await self._wanted.wait()
            self._add(None)
        except BaseException as error:  # noqa: BLE001 (`with_ends` raises it)
            self._add(error)

    def _add(self, item: _Item) -> None:
        self._read.append(item)
        self._wanted.clear()
        self._arrived.set()
