"""The calling side of A2A: signs requests and checks answers."""

import asyncio
import copy
import functools
import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from typing import Any

from a2a.client import ClientCallContext, ClientCallInterceptor
from a2a.client.interceptors import AfterArgs, BeforeArgs
from a2a.client.service_parameters import with_a2a_extensions
from a2a.server.events import Event
from a2a.types import (
    CancelTaskRequest,
    Message,
    SendMessageRequest,
    SendMessageResponse,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
)
from google.protobuf import json_format
from google.protobuf.message import Message as Body

from .. import _native
from .._adapter import Enforcement, Mode
from .._agent import Agent
from .._errors import Refused
from .._hashed import Hashed, Keep, discard
from .._records import exact
from .._stopped import advising, check_not_stopped, is_open, is_stopped, look_up
from . import _wire
from ._content import content, ends_turn, follow, is_final, outcome, quoting
from ._text import Boundaries, Cleaner
from ._wire import EXTENSION, HEADER, WAY_OUT, Exchange, Seal

_STREAMS = ("send_message_streaming", "subscribe")


class _Call(Exchange):
    seen: Task
    boundaries: Boundaries
    sends = opens = False
    guarded = False
    """False once warn mode has let a step of this call fail."""


class Signer(ClientCallInterceptor):
    """Signs each call for the agent `to`, and raises `Refused` for a reply that it did not sign.

    Make it the last interceptor. `to` is an agent's id, its display name, or a partner's
    `NAME@ORG`. Replies' text arrives inside the untrusted-content boundary, unless `boundary` is
    false: for text that no model will read. `deadline` is each handoff's.
    """

    def __init__(
        self,
        agent: Agent,
        to: str,
        *,
        keep: Keep = discard,
        boundary: bool = True,
        deadline: str | timedelta | None = None,
        mode: Mode = "enforce",
    ) -> None:
        self._agent, self._home, self._to = agent, agent.home, to
        self._keep, self._boundary, self._deadline = keep, boundary, deadline
        enforcement = Enforcement(agent.home, "a2a", mode)
        self._step, self._warns = functools.partial(enforcement.step, to), enforcement.warns
        with self._step():
            named = _native.meet(self._home._native, exact(to)) if _wire.org_of(to) else to
            self._to = (
                named
                if _wire.org_of(named)
                else self._home.agent(_native.agent_id(exact(named))).name
            )
            self._home._native.check_edge(agent.name, self._to)
            if not _wire.org_of(self._to):
                self._home._native.check_edge(self._to, agent.name)
            _wire.sign(agent, self._to, "a trial")

    async def before(self, args: BeforeArgs) -> None:
        call = self._call("")
        # A copy, as the caller may use one context for many calls at once.
        given = args.context or ClientCallContext()
        headers = dict(given.service_parameters or {})
        await asyncio.to_thread(self._sign, call, args, headers)
        state = {**given.state, EXTENSION: call}
        args.context = given.model_copy(update={"state": state, "service_parameters": headers})

    async def after(self, args: AfterArgs) -> None:
        call = args.context.state.get(EXTENSION) if args.context else None
        if args.result is not None:
            await asyncio.to_thread(self._receive, call, args.result, args.method in _STREAMS)

    async def check_notification(self, body: bytes | str) -> StreamResponse:
        """The event in the JSON that a webhook got, checked and enclosed as a reply is.

        Each notification stands alone, so each chunk has a boundary of its own.
        """
        try:
            event = json_format.Parse(body, StreamResponse(), ignore_unknown_fields=True)
        except (json_format.ParseError, ValueError) as error:
            raise Refused("the notification is not an A2A event", "malformed") from error
        await asyncio.to_thread(self._receive_notification, event)
        return event

    def _call(self, handoff: str) -> _Call:
        call = _Call(self._agent, self._keep, handoff)
        call.seen = Task()
        call.boundaries = Boundaries(self._home, self._to, self._step, self._boundary)
        return call

    def _sign(self, call: _Call, args: BeforeArgs, headers: dict[str, str]) -> None:
        with self._step():
            sender = _wire.as_known_to(self._to, self._agent)
            call.handoff = _wire.task_id(sender, self._to, args.input)
            interfaces = args.agent_card.supported_interfaces
            _wire.check_protocol([interface.protocol_version for interface in interfaces])
            notes = {} if self._boundary else {"boundary": False}
            if isinstance(args.input, SendMessageRequest):
                args.input = self._sealed(call, copy.deepcopy(args.input), notes)
            else:
                cancels = isinstance(args.input, CancelTaskRequest)
                tokens = self._cancel(call.handoff) if cancels else []
                headers[HEADER] = call.seal(args.input, self._to, tokens, **notes)
            with_a2a_extensions([EXTENSION])(headers)
            call.guarded = True

    def _cancel(self, id: str) -> list[str]:
        """The cancel of a stopped handoff. Any other ends with the server's failed result."""
        handoff = look_up(self._home, id)
        if not handoff or (handoff["from"], handoff["to"]) != (self._agent.name, self._to):
            return []
        if handoff["key_revoked"] and is_open(handoff):
            return [self._agent.handoff_cancel(id, "it rests on a revoked key").token]
        return handoff["tokens"][-1:] if handoff["state"] == "cancelled" else []

    def _sealed(self, call: _Call, request: SendMessageRequest, notes: Any) -> SendMessageRequest:
        message, tokens = request.message, []
        if not message.message_id:
            raise Refused("the message has no message_id", "malformed")
        # A message that is passed on may bring its last seal.
        _wire.take_seal(message)
        Cleaner().clean(request)
        # What the receiver's text rules would refuse is not signed.
        Boundaries(self._home, self._agent.name, nullcontext, wraps=False).enclose(request)
        if EXTENSION not in message.extensions:
            message.extensions.append(EXTENSION)
        call.sends, call.opens = True, not message.task_id
        if call.opens:
            task = content(request)
            opened = quoting(self._agent, self._to, task).handoff_request(
                self._to, task, id=call.handoff, deadline=self._deadline
            )
            self._keep(Hashed(call.handoff, "task", task))
            tokens.append(opened.token)
        else:
            # The server's log may not have the cancel or the revocation.
            with self._step(), advising(WAY_OUT):
                if handoff := look_up(self._home, call.handoff):
                    check_not_stopped(handoff)
        _wire.put_seal(message, call.seal(request, self._to, tokens, **notes))
        return request

    def _receive(self, call: _Call | None, reply: Body, streams: bool) -> None:
        body = _payload(reply)
        seal = _wire.take_seal(body)
        with self._step():
            if call is None:
                raise Refused("another interceptor dropped the call's context", "unsigned")
            if call.guarded:
                call.guarded = False
                self._check(call, body, seal)
                call.guarded = True
        if call and call.guarded:
            self._deliver(call, body, seal, streams)
        elif call and isinstance(body, TaskArtifactUpdateEvent):
            call.boundaries.release(body.artifact)

    def _receive_notification(self, reply: StreamResponse) -> None:
        body = _payload(reply)
        seal = _wire.take_seal(body)
        call = self._call(getattr(body, "task_id", None) or getattr(body, "id", ""))
        with self._step():
            self._check(call, body, seal)
            call.boundaries.enclose(body)

    def _check(self, call: _Call, body: Body, seal: Seal) -> None:
        if seal.envelope is None:
            if not self._warns:
                # This logs the denial.
                with suppress(Refused):
                    call.check(body, seal)
            raise Refused(f'the reply from "{self._to}" is not signed', "unsigned")
        verdict = call.check(body, seal)
        if verdict.sender != self._to:
            problem = f'the reply is from "{verdict.sender}", and not from "{self._to}"'
            raise Refused(problem, "wrong-sender")
        with self._handoff_steps(call):
            for token in seal.tokens:
                self._home.handoff_record(token)

    @contextmanager
    def _handoff_steps(self, call: _Call) -> Iterator[None]:
        """A task can still be read and cancelled when its handoff admits no more steps."""
        try:
            yield
        except Refused:
            handoff = look_up(self._home, call.handoff)
            if not (handoff and is_stopped(handoff)):
                raise
            if call.sends:
                with advising(WAY_OUT):
                    check_not_stopped(handoff)
            logging.getLogger("handseal").warning(
                "the handoff of task %s was stopped, so only the reply is signed", call.handoff
            )

    def _deliver(self, call: _Call, body: Body, seal: Seal, streams: bool) -> None:
        result = None
        if isinstance(body, Event) and "added" not in seal.notes:
            follow(call.seen, body)
            if isinstance(body, Message) and call.opens:
                result = content(body)
            elif is_final(body):
                whole = str(seal.notes.get("result", "")).encode(errors="surrogatepass")
                result = whole or outcome(call.seen)
        # With no boundary to close, the rules can look across every join.
        continues = streams and ("open" in seal.notes or not self._boundary)
        call.boundaries.enclose(body, continues=continues)
        with self._step():
            if self._boundary and ends_turn(body) and call.boundaries.open:
                raise Refused("the turn ends with a boundary left open", "malformed")
            if result is not None:
                self._keep(Hashed(call.handoff, "result", result))
                with self._handoff_steps(call):
                    quoting(self._agent, self._to, result).handoff_accept(call.handoff, result)


def _payload(reply: Body) -> Body:
    """What carries the seal. An empty reply stands for an empty message, which has none."""
    if not isinstance(reply, SendMessageResponse | StreamResponse):
        return reply
    kind = reply.WhichOneof("payload")
    return getattr(reply, kind) if kind else Message()
