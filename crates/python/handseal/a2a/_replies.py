"""The server's signatures on replies, results and push notifications."""

import asyncio
import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.types import (
    ListTasksResponse,
    Message,
    Part,
    Task,
    TaskState,
    TaskStatusUpdateEvent,
)
from google.protobuf.message import Message as Body

from .._hashed import Hashed
from .._records import failure_text
from . import _wire
from ._call import Call, Service
from ._content import content, follow, is_final, outcome, quoting
from ._text import Cleaner, texts
from ._wire import EXTENSION, Exchange

_Reply = TypeVar("_Reply", bound=Body)


class Replies(Service):
    """Signs what an admitted call gives back."""

    async def reply(self, reply: _Reply, context: ServerCallContext, **notes: object) -> _Reply:
        """A sealed copy of a reply or an event."""
        call: Call | None = context.state[EXTENSION]
        if call is None or reply is None:
            return reply
        ends = isinstance(reply, TaskStatusUpdateEvent) and is_final(reply)
        stored = await self._stored(call, context) if ends else None
        return await asyncio.to_thread(self._seal, call, reply, stored, notes)

    async def fail(self, error: Exception, context: ServerCallContext) -> None:
        """Frees the id of a message that never ran, or signs the failure of one that left no task."""
        call: Call | None = context.state[EXTENSION]
        if call is None or call.attempt is None:
            return
        if not call.ran:
            attempt, call.attempt = call.attempt, None
            with _logging("a message's id could not be freed for a retry"):
                await asyncio.to_thread(self._owners.release, attempt)
        elif call.task and not await self._stored(call, context):
            await asyncio.to_thread(self._close, call.handoff, failure_text(error).encode(), True)

    def finish(self, task: Task) -> None:
        """Signs a task's result, though its caller may have gone."""
        with _logging("a task's result could not be signed yet"):
            if owner := self._owners.of_task(task.id):
                failed = task.status.state != TaskState.TASK_STATE_COMPLETED
                self._close(_wire.handoff_of(task.id, owner), _clean_outcome(task), failed)

    def notification(self, task: str, event: Event) -> Event:
        """A copy of an event, sealed for the task's owner. Where that fails, the event itself."""
        with _logging("a push notification could not be signed"):
            if owner := self._owners.of_task(task):
                sealed = self._outgoing(event, owner, Cleaner())
                exchange = Exchange(self._agent, self._keep, _wire.handoff_of(task, owner))
                _wire.put_seal(sealed, exchange.seal(sealed, owner))
                return sealed
        return event

    def _seal(
        self, call: Call, reply: _Reply, stored: Task | None, notes: dict[str, Any]
    ) -> _Reply:
        with self._step():
            sealed, tokens = self._outgoing(reply, call.caller.name, call.cleaner), []
            if isinstance(sealed, Event) and "added" not in notes:
                follow(call.sent, sealed)
                tokens = self._steps(call, sealed, stored, notes)
            _wire.put_seal(sealed, call.seal(sealed, call.caller.name, tokens, **notes))
            return sealed
        return reply

    def _steps(
        self, call: Call, event: Event, stored: Task | None, notes: dict[str, Any]
    ) -> list[str]:
        """The handoff's steps that the caller has yet to get, with the result if this is it."""
        if isinstance(event, Message) and call.task:
            tokens = self._result(call.handoff, content(event), failed=False)
        elif is_final(event):
            result = seen = outcome(call.sent)
            if stored and is_final(stored) and (result := _clean_outcome(stored)) != seen:
                # The caller confirms the whole outcome, and this call has carried only a part.
                notes["result"] = result.decode()
            failed = call.sent.status.state != TaskState.TASK_STATE_COMPLETED
            tokens = self._result(call.handoff, result, failed=failed, reads=not call.attempt)
        elif call.tokens_sent:
            return []
        else:
            tokens = self._home.handoff_show(call.handoff)["tokens"]
        # A caller that has just sent the request has it.
        unsent = tokens[max(call.tokens_sent, bool(call.task)) :]
        call.tokens_sent = len(tokens)
        return unsent

    def _outgoing(self, reply: _Reply, to: str, cleaner: Cleaner) -> _Reply:
        # The task store and other subscribers may hold the same object.
        reply = copy.deepcopy(reply)
        tasks = reply.tasks if isinstance(reply, ListTasksResponse) else [reply]
        if history := [old for task in tasks if isinstance(task, Task) for old in task.history]:
            # The caller's texts go back without our boundary, which could take them over the limit.
            opening, _, closing = self._home._enclose(to, ["¶"])[0].partition("¶")
            for part in [part for old in history for part in texts(old) if isinstance(part, Part)]:
                if part.text.startswith(opening) and part.text.endswith(closing):
                    part.text = part.text.removeprefix(opening).removesuffix(closing)
        cleaner.clean(reply)
        return reply

    def _close(self, handoff: str, result: bytes, failed: bool) -> None:
        with _logging("a task's result could not be signed"):
            self._result(handoff, result, failed=failed)

    def _result(
        self, handoff: str, result: bytes, *, failed: bool, reads: bool = False
    ) -> list[str]:
        """Signs the result unless the handoff has one. Returns all its tokens.

        A call that only `reads` or cancels a task is answered even if no result can be signed.
        """
        shown = self._home.handoff_show(handoff)
        if shown["state"] != "acknowledged" or (reads and shown["key_revoked"]):
            return shown["tokens"]
        self._keep(Hashed(handoff, "result", result))
        worker = quoting(self._agent, shown["from"], result)
        return [*shown["tokens"], worker.handoff_result(handoff, result, failed=failed).token]


def _clean_outcome(task: Task) -> bytes:
    task = Task(id=task.id, status=task.status, artifacts=task.artifacts)
    Cleaner().clean(task)
    return outcome(task)


@contextmanager
def _logging(failure: str) -> Iterator[None]:
    """For work that no caller waits for, and that must not fail the task."""
    try:
        yield
    except Exception:
        logging.getLogger("handseal").exception(failure)
