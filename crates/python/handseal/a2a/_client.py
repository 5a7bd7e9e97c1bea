"""The calling side of A2A: signs requests and checks answers."""

import asyncio
from datetime import timedelta

from a2a.client import ClientCallContext, ClientCallInterceptor
from a2a.client.interceptors import AfterArgs, BeforeArgs
from a2a.client.service_parameters import with_a2a_extensions
from a2a.server.events import Event
from a2a.types import (
    ListTasksResponse,
    Message,
    SendMessageRequest,
    SendMessageResponse,
    StreamResponse,
    Task,
)

from .._agent import Agent
from .._errors import Refused
from .._hashed import Hashed, Keep, discard
from . import _wire
from ._wire import EXTENSION, HEADER, Exchange


class _Call(Exchange):
    opens = False
    seen: Task


class Signer(ClientCallInterceptor):
    """Signs each call for the agent `to`, and raises `Refused` for a reply that it did not sign.

    Make it the last interceptor. Replies' text arrives inside the untrusted-content boundary,
    unless `boundary` is false: for text that no model will read. `deadline` is each handoff's.
    """

    def __init__(
        self,
        agent: Agent,
        to: str,
        *,
        keep: Keep = discard,
        boundary: bool = True,
        deadline: str | timedelta | None = None,
    ) -> None:
        self._agent, self._home, self._to = agent, agent.home, agent.home.agent(to).name
        self._keep, self._boundary, self._deadline = keep, boundary, deadline

    async def before(self, args: BeforeArgs) -> None:
        call = _Call(self._agent, self._keep, _wire.named_task(args.input))
        call.seen = Task()
        # A copy, as the caller may use one context for many calls at once.
        given = args.context or ClientCallContext()
        headers = dict(given.service_parameters or {})
        with_a2a_extensions([EXTENSION])(headers)
        if isinstance(args.input, SendMessageRequest):
            await asyncio.to_thread(self._sign_message, call, args.input)
        else:
            headers[HEADER] = await asyncio.to_thread(call.seal, args.input, self._to, [])
        state = {**given.state, EXTENSION: call}
        args.context = given.model_copy(update={"state": state, "service_parameters": headers})

    async def after(self, args: AfterArgs) -> None:
        if args.context is None:
            raise Refused("another interceptor dropped the call's context", "unsigned")
        call, reply = args.context.state[EXTENSION], args.result
        if isinstance(reply, SendMessageResponse | StreamResponse):
            kind = reply.WhichOneof("payload")
            if kind is None:
                raise Refused("the reply is empty", "unsigned")
            await asyncio.to_thread(self._receive, call, getattr(reply, kind))
        elif isinstance(reply, Task):
            await asyncio.to_thread(self._receive, call, reply)
        elif isinstance(reply, ListTasksResponse):
            for task in reply.tasks:
                call.handoff = task.id
                await asyncio.to_thread(self._receive, call, task, listed=True)

    def _sign_message(self, call: _Call, request: SendMessageRequest) -> None:
        message, tokens = request.message, []
        if not message.message_id:
            raise Refused("the message has no message_id", "malformed")
        # What the receiver's text rules would refuse is not signed.
        self._home._enclose(self._agent.name, [part.text for part in _wire.text_parts(request)])
        if EXTENSION not in message.extensions:
            message.extensions.append(EXTENSION)
        call.handoff = _wire.handoff_id(self._agent.name, self._to, request)
        call.opens = not message.task_id
        if call.opens:
            task = _wire.content(request)
            opened = self._agent.handoff_request(
                self._to, task, id=call.handoff, deadline=self._deadline
            )
            self._keep(Hashed(call.handoff, "task", task))
            tokens.append(opened.token)
        message.metadata[EXTENSION] = call.seal(request, self._to, tokens)

    def _receive(self, call: _Call, event: Event, *, listed: bool = False) -> None:
        verdict, tokens = call.check(event, _wire.take_seal(event))
        if verdict.sender != self._to:
            problem = f'the reply is from "{verdict.sender}", and not from "{self._to}"'
            raise Refused(problem, "wrong-sender")
        for token in tokens:
            self._home.handoff_record(token)
        parts = list(_wire.text_parts(event))
        enclosed = self._home._enclose(self._to, [part.text for part in parts])

        _wire.follow(call.seen, event)
        if isinstance(event, Message) and call.opens:
            self._accept(call, _wire.content(event))
        elif _wire.is_final(event) and not listed:
            self._accept(call, _wire.outcome(call.seen))

        if self._boundary:
            for part, text in zip(parts, enclosed, strict=True):
                part.text = text

    def _accept(self, call: _Call, result: bytes) -> None:
        self._keep(Hashed(call.handoff, "result", result))
        self._agent.handoff_accept(call.handoff, result)
