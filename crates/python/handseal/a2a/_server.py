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
from a2a.types import AgentCard, ListTasksRequest, SendMessageRequest, Task
from a2a.utils.constants import VERSION_HEADER

from .. import _native
from .._adapter import Mode
from .._agent import Agent
from .._hashed import Keep, discard
from .._home import Home
from ._call import Call, serving
from ._owners import own_page
from ._stream import sealed
from ._wire import EXTENSION, HEADER, is_final, read, replace, setup, write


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
            await _fail(error, context)
            raise
        call: Call | None = context.state[EXTENSION]
        return await call.reply(reply) if call and reply is not None else reply

    return guarded


def _streaming(handle: Callable[..., AsyncGenerator[Event, None]]) -> Any:
    async def guarded(
        self: "SignedRequestHandler", params: Any, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        call = await self._admit(params, context)
        events = handle(self, params, context)
        try:
            async with aclosing(sealed(events, call, context) if call else events) as replies:
                async for event in replies:
                    yield event
        except Exception as error:
            await _fail(error, context)
            raise

    return guarded


async def _fail(error: Exception, context: ServerCallContext) -> None:
    if call := context.state[EXTENSION]:
        await call.fail(error)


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
        home, session = (agent, None) if isinstance(agent, Home) else (agent.home, agent.session)
        self._server = _native.A2aServer(setup(home, keep, mode), session, agent_card.name)
        self._tasks = task_store
        for card in filter(None, [agent_card, options.get("extended_agent_card")]):
            declare(card, required=mode != "warn")

        builder = options.get("request_context_builder") or SimpleRequestContextBuilder()
        options["request_context_builder"] = _ContextBuilder(builder)
        if options.get("push_sender"):
            options["push_sender"] = _PushSender(options["push_sender"], self._server)
        store = cast(TaskStore, _Store(task_store, self._server, mode))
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
        seal = next(iter(_headers(context, HEADER)), None)
        versions = _headers(context, VERSION_HEADER.lower())

        def admit() -> Call | None:
            call, handled = self._server.admit(write(params), seal, versions)
            replace(params, handled)
            return Call(call, self._tasks, context) if call else None

        call = await serving(admit)
        context.state[EXTENSION] = call
        return call


def _headers(context: ServerCallContext, name: str) -> list[str]:
    grpc = context.state.get("grpc_context")
    headers = grpc.invocation_metadata() if grpc else context.state.get("headers", {}).items()
    return [value for key, value in headers if key == name]


class _Executor(AgentExecutor):
    """Notes that a message has run. Until then, a failure frees its id for a retry."""

    def __init__(self, inner: AgentExecutor) -> None:
        self._inner = inner

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        call: Call | None = context.call_context.state[EXTENSION]
        if call:
            if not call.started:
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

    def __init__(self, inner: RequestContextBuilder) -> None:
        self._inner = inner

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
            built = await self._inner.build(task_id=call.native.task_id, **given)
            if await call.start(built, names_context=bool(context_id)):
                return built
            context.state[EXTENSION] = None
            params.message.task_id, params.message.context_id = task_id or "", context_id or ""
        return await self._inner.build(task_id=task_id, **given)


class _Store:
    """A proxy for a task store of either kind, which filters lists and signs results."""

    def __init__(self, inner: Any, server: _native.A2aServer, mode: Mode) -> None:
        self._inner, self._server, self._mode = inner, server, mode

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    # The SDK tells the kinds apart with `isinstance`.
    __class__: Any = property(lambda self: type(self._inner))

    async def save(self, task: Task, *args: Any, **options: Any) -> Any:
        version = await self._inner.save(task, *args, **options)
        if is_final(task):
            await asyncio.to_thread(lambda: self._server.finish(write(task)[1]))
        return version

    async def list(self, request: ListTasksRequest, context: ServerCallContext) -> Any:
        call: Call | None = context.state.get(EXTENSION)
        if call and self._mode != "warn":
            return await own_page(call, self._inner, request, context)
        page = await self._inner.list(request, context)
        if call:
            await call.visible([*page.tasks])
        return page


class _PushSender(PushNotificationSender):
    def __init__(self, inner: PushNotificationSender, server: _native.A2aServer) -> None:
        self._inner, self._server = inner, server

    async def send_notification(self, task_id: str, event: Any) -> None:
        def seal() -> Any:
            return read(self._server.notification(task_id, write(event)), event)

        await self._inner.send_notification(task_id, await asyncio.to_thread(seal))
