"""The server's checks on a call."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from a2a.server.agent_execution import RequestContext
from a2a.server.context import ServerCallContext
from a2a.types import (
    CancelTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    SendMessageRequest,
    Task,
)
from a2a.utils.constants import VERSION_HEADER
from google.protobuf.message import Message as Body

from .._errors import Refused
from .._hashed import Hashed
from .._records import Record
from .._stopped import advising, check_open
from . import _wire
from ._call import Call, Caller, Service, as_a2a_errors
from ._content import content, is_final, quoting
from ._text import Boundaries
from ._wire import EXTENSION, HEADER, WAY_OUT, Seal


class Admission(Service):
    """Decides which calls run."""

    def admit(self, body: Body, context: ServerCallContext) -> Call | None:
        """Checks a call, and encloses its text. Nothing here stops a retry from running."""
        if isinstance(body, SendMessageRequest):
            seal = _wire.take_seal(body.message)
        else:
            seal = Seal.read(next(iter(_headers(context, HEADER)), None))
        with self._step():
            _wire.check_protocol(_headers(context, VERSION_HEADER.lower()))
            # The sender is only a claim so far, but the check passes only if it is true.
            task = _wire.task_id(seal.sender, _wire.as_known_to(seal.sender, self._agent), body)
            call = Call(self._agent, self._keep, _wire.handoff_of(task, seal.sender))
            call.task_id = task
            verdict = call.check(body, seal)
            call.caller = Caller(str(verdict.sender), str(verdict.context))
            call.wraps = seal.notes.get("boundary") is not False
            if isinstance(body, SendMessageRequest) and not body.message.task_id:
                call.task = content(body)
                self._record_request(call, seal.tokens)
            elif task and (owner := self._owners.of_task(task)) != call.caller.name:
                raise _no_task(call, is_logged=owner is not None)
            elif isinstance(body, CancelTaskRequest):
                self._record_cancel(call, seal.tokens)
            with self._step(), self._declining(call):
                Boundaries(self._home, call.caller.name, nullcontext, wraps=True).enclose(body)
            return call
        return None

    async def start(self, call: Call, request: RequestContext, *, names_context: bool) -> bool:
        """Takes on a message. False if it is to run unguarded."""
        context, id = request.call_context, str(request.context_id)
        if call.task and names_context and not await asyncio.to_thread(self._owns, call, id):
            # A context in the store may be older than the log's claims.
            page = await self._store.list(ListTasksRequest(context_id=id, page_size=1), context)
            await asyncio.to_thread(self._check_context, call, id, list(page.tasks))
        stored = await self._stored(call, context)
        await asyncio.to_thread(self._start, call, request, stored, names_context)
        return call.attempt is not None

    async def page(self, request: ListTasksRequest, context: ServerCallContext) -> Any:
        call: Call | None = context.state.get(EXTENSION)
        if call and not self._enforcement.warns:
            with as_a2a_errors():
                return await self._owners.page(call.caller.name, request, context)
        page: ListTasksResponse = await self._store.list(request, context)
        if call:
            await asyncio.to_thread(self._visible, call, list(page.tasks))
        return page

    @contextmanager
    def _declining(self, call: Call) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            if call.task and not self._enforcement.warns:
                self._agent.handoff_decline(call.handoff, str(refusal))
            raise

    def _record_request(self, call: Call, tokens: list[str]) -> None:
        # Any other id could be one that another caller will need.
        caller = call.caller.name
        wanted = (call.handoff, "request", caller, _wire.as_known_to(caller, self._agent))
        records = [Record.claimed_by(token) for token in tokens]
        if [(r.interaction_id, r.kind, r.author, r.counterparty) for r in records] != [wanted]:
            raise Refused("the message has no handoff request of its sender's", "no-handoff")
        self._home.handoff_record(tokens[0])
        self._owners.claim_task(call.task_id, caller)
        state = self._home.handoff_show(call.handoff)["state"]
        if state in ("declined", "cancelled"):
            raise Refused(f"its handoff {call.handoff} was {state}", state)
        if state not in ("requested", "acknowledged"):
            raise _duplicate(call)

    def _record_cancel(self, call: Call, tokens: list[str]) -> None:
        """Only its requester can end a handoff that rests on a revoked key."""
        for token in tokens:
            record = Record.claimed_by(token)
            if (record.interaction_id, record.kind) == (call.handoff, "cancel"):
                # The result may have come first.
                with suppress(Refused):
                    self._home.handoff_record(token)

    def _owns(self, call: Call, context: str) -> bool:
        with self._step():
            return self._owners.of_context(context) == call.caller.name
        return False

    def _check_context(self, call: Call, context: str, tasks: list[Task]) -> None:
        with self._step(), self._declining(call):
            first = self._owners.of_task(tasks[0].id) if tasks else None
            self._claim_context(call, context, first or call.caller.name)

    def _claim_context(self, call: Call, context: str, contender: str) -> None:
        if self._owners.claim_context(context, contender) != call.caller.name:
            raise Refused("the context is another caller's", "foreign-context")

    def _start(
        self, call: Call, request: RequestContext, stored: Task | None, names_context: bool
    ) -> None:
        id, name = request.message.message_id if request.message else "", call.caller.name
        with self._step():
            if stored and (call.task or id in [old.message_id for old in stored.history]):
                raise _duplicate(call)
            # Not every release of the SDK compares the two.
            if stored and names_context and stored.context_id != request.context_id:
                raise Refused("the context is not its task's", "foreign-context")
            request.related_tasks[:] = self._visible(call, request.related_tasks)
            if call.task:
                if not names_context:
                    # If the server's ids can be guessed, another caller may have named this one.
                    self._claim_context(call, str(request.context_id), name)
                self._keep(Hashed(call.handoff, "task", call.task))
                quoting(self._agent, name, call.task).handoff_ack(call.handoff, call.task)
            elif stored and not is_final(stored):
                with advising(WAY_OUT):
                    check_open(self._agent, call.handoff)
            # Last, as every step before it can be repeated.
            call.attempt = self._owners.claim_message(call.task_id, id)
            if not call.attempt:
                raise _duplicate(call)

    def _visible(self, call: Call, tasks: list[Task]) -> list[Task]:
        """The caller's own, or in warn mode all."""
        with self._step():
            own = self._owners.only(call.caller.name, tasks)
            if len(own) == len(tasks) or not self._enforcement.warns:
                return own
            raise Refused(f'"{call.caller.name}" is shown tasks of others', "no-task")
        return tasks


def _no_task(call: Call, *, is_logged: bool) -> Refused:
    problem = f'"{call.caller.name}" has no task {call.task_id[:64]!r}'
    if not is_logged:
        problem += (
            ", as the log has no handoff with that id. If the task is older than the rollout or "
            'was lost in a restore, send the work as a new task, or serve it with mode="warn"'
        )
    return Refused(problem, "no-task")


def _duplicate(call: Call) -> Refused:
    return Refused(f"it was accepted earlier, as task {call.task_id}", "duplicate")


def _headers(context: ServerCallContext, name: str) -> list[str]:
    grpc = context.state.get("grpc_context")
    headers = grpc.invocation_metadata() if grpc else context.state.get("headers", {}).items()
    return [value for key, value in headers if key == name]
