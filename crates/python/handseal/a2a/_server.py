"""The request handler, which puts the checks and the signatures around the SDK's own."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, cast

from a2a.server.agent_execution import (
    AgentExecutor,
    RequestContext,
    RequestContextBuilder,
    SimpleRequestContextBuilder,
)
from a2a.server.context import ServerCallContext
from a2a.server.events import Event, EventQueue
from a2a.server.request_handlers import DefaultRequestHandlerV2
from a2a.server.tasks import PushNotificationSender, TaskStore
from a2a.types import AgentCard, SendMessageRequest, Task

from .. import _native
from .._adapter import Enforcement, Mode
from .._agent import Agent
from .._hashed import Keep, discard
from .._home import Home
from . import _wire
from ._admission import Admission
from ._call import Call
from ._content import is_final
from ._owners import Owners
from ._replies import Replies
from ._stream import Notes, with_ends
from ._wire import EXTENSION


def declare(card: AgentCard, *, required: bool = True) -> None:
    """Adds the extension to a card. The handler does so too, but a signed card needs it first."""
    extensions = card.capabilities.extensions
    if all(extension.uri != EXTENSION for extension in extensions):
        extensions.add(uri=EXTENSION, required=required, description="Signed with handseal")


def _unary(handle: Callable[..., Awaitable[Any]]) -> Any:
    async def guarded(self: "SignedRequestHandler", params: Any, context: ServerCallContext) -> Any:
        await self._admit(params, context)
        try:
            reply = await handle(self, params, context)
        except Exception as error:
            await self._replies.fail(error, context)
            raise
        return await self._replies.reply(reply, context)

    return guarded


def _streaming(handle: Callable[..., AsyncGenerator[Event, None]]) -> Any:
    async def guarded(
        self: "SignedRequestHandler", params: Any, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        call = await self._admit(params, context)
        noted = with_ends if call and call.wraps else _without_notes
        try:
            async with aclosing(noted(handle(self, params, context))) as events:
                async for event, notes in events:
                    # In warn mode a call can lose its guard after it was admitted.
                    if context.state[EXTENSION] or "added" not in notes:
                        yield await self._replies.reply(event, context, **notes)
        except Exception as error:
            await self._replies.fail(error, context)
            raise

    return guarded


async def _without_notes(
    events: AsyncGenerator[Event, None],
) -> AsyncGenerator[tuple[Event, Notes], None]:
    async with aclosing(events):
        async for event in events:
            yield event, {}


_Plain = DefaultRequestHandlerV2


class SignedRequestHandler(DefaultRequestHandlerV2):
    """A `DefaultRequestHandler` that serves only calls signed for `agent`, and signs its replies.

    Given a home, it serves as the agent that the card names. The other arguments are the same. A
    task's id is that of its handoff, and a task or a context is its first caller's alone.
    """

    def __init__(
        self,
        agent: Agent | Home,
        agent_executor: AgentExecutor,
        task_store: Any,
        agent_card: AgentCard,
        *,
        keep: Keep = discard,
        mode: Mode = "enforce",
        **options: Any,
    ) -> None:
        enforcement = Enforcement(agent if isinstance(agent, Home) else agent.home, "a2a", mode)
        if isinstance(agent, Home):
            agent = _agent_of(agent, agent_card.name, enforcement)
        with enforcement.step(agent.name):
            _wire.sign(agent, agent.name, "a trial")
        for card in filter(None, [agent_card, options.get("extended_agent_card")]):
            declare(card, required=not enforcement.warns)

        shared = (agent, task_store, Owners(agent, task_store), keep, enforcement)
        self._admission, self._replies = Admission(*shared), Replies(*shared)
        builder = options.get("request_context_builder") or SimpleRequestContextBuilder()
        options["request_context_builder"] = _ContextBuilder(builder, self._admission)
        if options.get("push_sender"):
            options["push_sender"] = _PushSender(options["push_sender"], self._replies)
        store = cast(TaskStore, _Store(task_store, self._admission, self._replies))
        super().__init__(_Executor(agent_executor), store, agent_card, **options)

    on_message_send = _unary(_Plain.on_message_send)
    on_message_send_stream = _streaming(_Plain.on_message_send_stream)
    on_subscribe_to_task = _streaming(_Plain.on_subscribe_to_task)
    on_get_task = _unary(_Plain.on_get_task)
    on_list_tasks = _unary(_Plain.on_list_tasks)
    on_cancel_task = _unary(_Plain.on_cancel_task)
    on_get_extended_agent_card = _unary(_Plain.on_get_extended_agent_card)
    on_create_task_push_notification_config = _unary(_Plain.on_create_task_push_notification_config)
    on_get_task_push_notification_config = _unary(_Plain.on_get_task_push_notification_config)
    on_list_task_push_notification_configs = _unary(_Plain.on_list_task_push_notification_configs)
    on_delete_task_push_notification_config = _unary(_Plain.on_delete_task_push_notification_config)

    async def _admit(self, params: Any, context: ServerCallContext) -> Call | None:
        call = await asyncio.to_thread(self._admission.admit, params, context)
        context.state[EXTENSION] = call
        return call


def _agent_of(home: Home, name: str, enforcement: Enforcement) -> Agent:
    with enforcement.step(name):
        name = _native.agent_id(name)
        return home.agent(name)
    return _UnknownAgent(home, name)


class _UnknownAgent(Agent):
    """For warn mode. Each of its steps fails, and is logged, until the home has the agent."""

    def __init__(self, home: Home, name: str) -> None:
        self.home, self._home, self.name, self.session = home, home._native, name, name


class _Executor(AgentExecutor):
    """Notes that a message has run. Until then, a failure frees its id for a retry."""

    def __init__(self, inner: AgentExecutor) -> None:
        self._inner = inner

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        call: Call | None = context.call_context.state[EXTENSION]
        if call:
            if call.attempt is None:
                # The call failed while its message was queued, so a retry may be running.
                return
            call.ran = True
        await self._inner.execute(context, event_queue)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await self._inner.cancel(context, event_queue)


class _ContextBuilder(RequestContextBuilder):
    """Starts a message once plugins and the SDK's validation have let it through.

    A new task gets the id of its handoff, so that no table has to join the two.
    """

    def __init__(self, inner: RequestContextBuilder, admission: Admission) -> None:
        self._inner, self._admission = inner, admission

    async def build(
        self,
        context: ServerCallContext,
        params: SendMessageRequest | None = None,
        task_id: str | None = None,
        context_id: str | None = None,
        task: Task | None = None,
    ) -> RequestContext:
        given: Any = {"context": context, "params": params, "context_id": context_id, "task": task}
        call: Call | None = context.state[EXTENSION]
        if call and params:
            built = await self._inner.build(task_id=call.task_id, **given)
            if await self._admission.start(call, built, names_context=bool(context_id)):
                return built
            context.state[EXTENSION] = None
            params.message.task_id, params.message.context_id = task_id or "", context_id or ""
        return await self._inner.build(task_id=task_id, **given)


class _Store:
    """A proxy for a task store of either kind, which filters lists and signs results."""

    def __init__(self, inner: Any, admission: Admission, replies: Replies) -> None:
        self._inner, self._replies, self.list = inner, replies, admission.page

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    # The SDK tells the kinds apart with `isinstance`.
    __class__: Any = property(lambda self: type(self._inner))

    async def save(self, task: Task, *args: Any, **options: Any) -> Any:
        version = await self._inner.save(task, *args, **options)
        if is_final(task):
            await asyncio.to_thread(self._replies.finish, task)
        return version


class _PushSender(PushNotificationSender):
    def __init__(self, inner: PushNotificationSender, replies: Replies) -> None:
        self._inner, self._replies = inner, replies

    async def send_notification(self, task_id: str, event: Any) -> None:
        sealed: Any = await asyncio.to_thread(self._replies.notification, task_id, event)
        await self._inner.send_notification(task_id, sealed)
