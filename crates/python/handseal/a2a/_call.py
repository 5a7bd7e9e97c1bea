"""A call on the server: it brings the rules what they need from the task store."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from a2a.server.agent_execution import RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.types import ListTasksRequest, Task, TaskStatusUpdateEvent
from a2a.utils.errors import InternalError, InvalidParamsError, TaskNotFoundError
from google.protobuf.message import Message as Body

from .. import _native
from .._errors import Error, Refused
from .._records import failure_text
from ._wire import EXTENSION, UNVERIFIED_NOTE, is_final, is_small, read, write

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Caller:
    """The agent that signed a call."""

    name: str
    """Empty if, in warn mode, the call failed its check."""
    note: str
    """The provenance note, for the model's system context."""


def caller(context: RequestContext) -> Caller:
    """Who signed the call that an executor is handling."""
    call: Call | None = context.call_context.state[EXTENSION]
    return Caller(*call.native.caller) if call else Caller("", UNVERIFIED_NOTE)


async def serving(work: Callable[[], _T]) -> _T:
    """Runs a step of the rules in a thread, and raises its error as A2A's."""
    with _as_a2a_errors():
        return await asyncio.to_thread(work)


@contextmanager
def _as_a2a_errors() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if refusal.code == "no-task":
            raise TaskNotFoundError from None
        raise InvalidParamsError(str(refusal)) from refusal
    except Error as error:
        raise InternalError("handseal: unavailable") from error


class Call:
    """A call that passed its check. One that warn mode lets through unguarded has none."""

    started = False
    """Whether its message is taken on, and its id not yet freed for a retry."""
    ran = False
    """Whether the executor has been given the message."""

    def __init__(self, native: _native.A2aServerCall, store: Any, context: ServerCallContext):
        self.native, self._store, self._context = native, store, context

    async def start(self, request: RequestContext, *, names_context: bool) -> bool:
        """Takes on its message. False if that is to run unguarded."""
        call, id, neighbour = self.native, str(request.context_id), None
        if call.opens and names_context and not await serving(lambda: call.owns_context(id)):
            query = ListTasksRequest(context_id=id, page_size=1)
            page = await self._store.list(query, self._context)
            neighbour = page.tasks[0].id if page.tasks else None
        stored, ids = await self._stored(), [task.id for task in request.related_tasks]
        shown = await serving(lambda: call.start(id, names_context, neighbour, _json(stored), ids))
        if shown is not None:
            request.related_tasks[:] = [task for task in request.related_tasks if task.id in shown]
            self.started = True
        return self.started

    async def visible(self, tasks: list[Task]) -> list[Task]:
        shown = await serving(lambda: self.native.visible([task.id for task in tasks]))
        return [task for task in tasks if task.id in shown]

    async def reply(self, reply: Body) -> Any:
        """A sealed copy."""
        return await serving(lambda: read(self.native.reply(write(reply)), reply))

    async def stream(self, event: Event | None, *, ended: bool = False) -> tuple[list[Event], bool]:
        """The sealed events to send now, and whether one is held back."""

        def as_events(sealed: tuple[list[Any], bool]) -> tuple[list[Event], bool]:
            return [read(each, event) for each in sealed[0]], sealed[1]

        with _as_a2a_errors():
            if event and is_small(event) and (sealed := self.native.stream_at_once(write(event))):
                return as_events(sealed)
        ends = isinstance(event, TaskStatusUpdateEvent) and is_final(event)
        stored = await self._stored() if ends else None
        return await serving(
            lambda: as_events(
                self.native.stream(write(event) if event else None, _json(stored), ended)
            )
        )

    async def fail(self, error: Exception) -> None:
        """Frees the id of a message that never ran, or signs the failure of one that left no task."""
        if self.started and not self.ran:
            self.started = False
            await asyncio.to_thread(self.native.release)
        elif self.started and self.native.opens and not await self._stored():
            await asyncio.to_thread(self.native.fail, failure_text(error))

    async def _stored(self) -> Task | None:
        found = await self._store.get(self.native.task_id, self._context)
        return found if found is None or isinstance(found, Task) else found.task


def _json(task: Task | None) -> str | None:
    return None if task is None else write(task)[1]
