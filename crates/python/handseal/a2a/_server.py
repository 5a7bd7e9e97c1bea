"""The serving side of A2A: checks requests and signs answers."""

import asyncio
import copy
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from a2a.plugins import ServerPlugin, TaskObserverPlugin, get_global, sequential
from a2a.plugins.types import ServerRequest, TaskEventInfo
from a2a.server.agent_execution import (
    AgentExecutor,
    RequestContext,
    RequestContextBuilder,
    SimpleRequestContextBuilder,
)
from a2a.server.cluster.task_store import VersionedTaskStore
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import DefaultRequestHandlerV2
from a2a.server.tasks import TaskStore
from a2a.types import (
    AgentCard,
    ListTasksResponse,
    Message,
    SendMessageRequest,
    Task,
    TaskState,
    TaskStatusUpdateEvent,
)
from a2a.utils.errors import InternalError, InvalidParamsError, TaskNotFoundError

from .._agent import Agent
from .._errors import Error, Refused
from .._hashed import Hashed, Keep, discard
from .._records import failure_text
from . import _wire
from ._wire import EXTENSION, HEADER, Exchange

_Reply = TypeVar("_Reply", bound=Event)


@dataclass(frozen=True, slots=True)
class Caller:
    """The agent that signed a call."""

    name: str
    note: str
    """The provenance note, for the model's system context."""


def caller(context: RequestContext) -> Caller:
    """Who signed the call that an executor is handling."""
    call: _Call = context.call_context.state[EXTENSION]
    return call.caller


def declare(card: AgentCard) -> None:
    """Adds the extension to a card. The handler does so too, but a signed card needs it first."""
    extensions = card.capabilities.extensions
    if all(extension.uri != EXTENSION for extension in extensions):
        extensions.add(uri=EXTENSION, required=True, description="Signed with handseal")


class SignedRequestHandler(DefaultRequestHandlerV2):
    """A `DefaultRequestHandler` that serves only calls signed for `agent`, and signs its replies.

    The other arguments are the same. A task's id is that of its handoff, and only the agent that
    asked for a task can read, continue or cancel it.
    """

    def __init__(
        self,
        agent: Agent,
        agent_executor: AgentExecutor,
        task_store: TaskStore | VersionedTaskStore,
        agent_card: AgentCard,
        *,
        keep: Keep = discard,
        **options: Any,
    ) -> None:
        for card in filter(None, [agent_card, options.get("extended_agent_card")]):
            declare(card)
        guard = _Guard(agent, task_store, keep)
        options["plugins"] = sequential(guard, options.get("plugins") or get_global())
        builder = options.get("request_context_builder") or SimpleRequestContextBuilder()
        options["request_context_builder"] = _NamingTasks(builder, guard)
        super().__init__(agent_executor, task_store, agent_card, **options)


class _Call(Exchange):
    caller: Caller
    opens = False
    sent: Task
    tokens_sent = False


class _NamingTasks(RequestContextBuilder):
    """Gives a new task the id of its handoff, so that no table has to join the two.

    It also keeps other callers' tasks out of those that a message refers to.
    """

    def __init__(self, inner: RequestContextBuilder, guard: "_Guard") -> None:
        self._inner, self._guard = inner, guard

    async def build(
        self,
        context: ServerCallContext,
        params: SendMessageRequest | None = None,
        task_id: str | None = None,
        context_id: str | None = None,
        task: Task | None = None,
    ) -> RequestContext:
        call: _Call = context.state[EXTENSION]
        task_id = task_id or call.handoff
        built = await self._inner.build(
            context=context, params=params, task_id=task_id, context_id=context_id, task=task
        )
        built.related_tasks[:] = [
            related
            for related in built.related_tasks
            if await asyncio.to_thread(self._guard.is_callers, call, related.id)
        ]
        return built


class _Guard(ServerPlugin, TaskObserverPlugin):
    name = "handseal"

    def __init__(self, agent: Agent, tasks: TaskStore | VersionedTaskStore, keep: Keep) -> None:
        self._agent, self._home, self._tasks, self._keep = agent, agent.home, tasks, keep
        self._taking = threading.Lock()

    async def before_handler_run(self, request: ServerRequest) -> None:
        body, context = request.payload, request.context
        call = _Call(self._agent, self._keep, _wire.named_task(body))
        call.sent = Task()
        with _as_a2a_errors():
            if not isinstance(body, SendMessageRequest):
                seal = context.state.get("headers", {}).get(HEADER)
                await asyncio.to_thread(self._admit_call, call, body, seal)
            else:
                await asyncio.to_thread(self._admit_message, call, body)
                task = None if call.opens else await self._stored(call, context)
                if task and body.message.message_id in [old.message_id for old in task.history]:
                    raise Refused(f"it was accepted earlier, in task {task.id}", "duplicate")
        context.state[EXTENSION] = call

    async def wrap_server_call(
        self, request: ServerRequest, call: Callable[[], Awaitable[Any]]
    ) -> Any:
        """Runs for a reply, or each event of a stream. Unlike the `after` hooks, it can fail."""
        ours: _Call = request.context.state[EXTENSION]
        try:
            reply = await call()
        except Exception as error:
            if ours.opens and not await self._stored(ours, request.context):
                failure = failure_text(error).encode()
                await asyncio.to_thread(self._finish, ours.handoff, failure, failed=True)
            raise
        with _as_a2a_errors():
            if isinstance(reply, ListTasksResponse):
                return await asyncio.to_thread(self._seal_list, ours, reply)
            if not isinstance(reply, Event):
                return reply
            _wire.follow(ours.sent, reply)
            if isinstance(reply, TaskStatusUpdateEvent) and _wire.is_final(reply):
                # The caller confirms the whole outcome, so it must have seen all of it.
                task = await self._stored(ours, request.context)
                if task and task.artifacts != ours.sent.artifacts:
                    reply = ours.sent = task
            return await asyncio.to_thread(self._seal_reply, ours, reply)

    async def on_task_event(self, info: TaskEventInfo) -> None:
        """Signs the result even if the caller has gone. If this fails, the reply tries again."""
        if _wire.is_final(info.task):
            await asyncio.to_thread(self._finish_task, info.task)

    async def _stored(self, call: _Call, context: ServerCallContext) -> Task | None:
        found = await self._tasks.get(call.handoff, context)
        return found if found is None or isinstance(found, Task) else found.task

    def _admit_call(self, call: _Call, body: Any, seal: object) -> list[str]:
        verdict, tokens = call.check(body, seal)
        call.caller = Caller(str(verdict.sender), str(verdict.context))
        if not call.opens and call.handoff and not self.is_callers(call, call.handoff):
            raise TaskNotFoundError
        return tokens

    def _admit_message(self, call: _Call, request: SendMessageRequest) -> None:
        seal = _wire.take_seal(request.message)
        call.opens = not request.message.task_id
        # The sender is only a claim so far, but the check passes only if it is true.
        call.handoff = _wire.handoff_id(_wire.signer(seal), self._agent.name, request)
        tokens = self._admit_call(call, request, seal)
        parts = list(_wire.text_parts(request))
        texts = [part.text for part in parts]
        if call.opens:
            with self._taking:
                enclosed = self._take(call, tokens, _wire.content(request), texts)
        else:
            enclosed = self._home._enclose(call.caller.name, texts)
        for part, text in zip(parts, enclosed, strict=True):
            part.text = text

    def _take(self, call: _Call, tokens: list[str], task: bytes, texts: list[str]) -> list[str]:
        """Acknowledges a new task, once. Returns its texts as the agent is to get them."""
        for token in tokens:
            self._home.handoff_record(token)
        if not self.is_callers(call, call.handoff):
            raise Refused("the message has no handoff request of its sender's", "no-handoff")
        state = self._home.handoff_show(call.handoff)["state"]
        if state in ("declined", "cancelled"):
            raise Refused(f"its handoff {call.handoff} was {state}", state)
        if state != "requested":
            raise Refused(f"it was accepted earlier, as task {call.handoff}", "duplicate")
        self._keep(Hashed(call.handoff, "task", task))
        try:
            enclosed = self._home._enclose(call.caller.name, texts)
        except Refused as refusal:
            self._agent.handoff_decline(call.handoff, str(refusal))
            raise
        self._agent.handoff_ack(call.handoff, task)
        return enclosed

    def is_callers(self, call: _Call, task: str) -> bool:
        try:
            handoff = self._home.handoff_show(task)
        except Refused:
            return False
        return (handoff["from"], handoff["to"]) == (call.caller.name, self._agent.name)

    def _seal_reply(self, call: _Call, reply: Event) -> Event:
        if isinstance(reply, Message) and call.opens:
            self._finish(call.handoff, _wire.content(reply), failed=False)
        elif _wire.is_final(reply):
            self._finish_task(call.sent)
        elif call.tokens_sent:
            return self._sealed(call, reply, [])
        call.tokens_sent = True
        return self._sealed(call, reply, self._home.handoff_show(call.handoff)["tokens"])

    def _seal_list(self, call: _Call, page: ListTasksResponse) -> ListTasksResponse:
        own = ListTasksResponse(next_page_token=page.next_page_token, page_size=page.page_size)
        for task in page.tasks:
            call.handoff = task.id
            if self.is_callers(call, call.handoff):
                own.tasks.add().CopyFrom(self._sealed(call, task, []))
        own.total_size = page.total_size - len(page.tasks) + len(own.tasks)
        return own

    def _sealed(self, call: _Call, reply: _Reply, tokens: list[str]) -> _Reply:
        # The task store and other subscribers may hold the same object.
        reply = copy.deepcopy(reply)
        if isinstance(reply, Task):
            self._unwrap_history(call, reply)
        reply.metadata[EXTENSION] = call.seal(reply, call.caller.name, tokens)
        return reply

    def _unwrap_history(self, call: _Call, task: Task) -> None:
        """The caller's texts go back without our boundary, which could take them over the limit."""
        opening, _, closing = self._home._enclose(call.caller.name, ["¶"])[0].partition("¶")
        for message in task.history:
            for part in _wire.text_parts(message):
                if part.text.startswith(opening) and part.text.endswith(closing):
                    part.text = part.text.removeprefix(opening).removesuffix(closing)

    def _finish_task(self, task: Task) -> None:
        failed = task.status.state != TaskState.TASK_STATE_COMPLETED
        self._finish(task.id, _wire.outcome(task), failed=failed)

    def _finish(self, handoff: str, result: bytes, *, failed: bool) -> None:
        if self._home.handoff_show(handoff)["state"] == "acknowledged":
            self._keep(Hashed(handoff, "result", result))
            self._agent.handoff_result(handoff, result, failed=failed)


@contextmanager
def _as_a2a_errors() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise InvalidParamsError(f"handseal: {refusal.code}: {refusal}") from refusal
    except Error as error:
        # Its text names this machine's files.
        logging.getLogger("handseal").exception("an A2A call could not be checked or signed")
        raise InternalError("handseal: unavailable") from error
