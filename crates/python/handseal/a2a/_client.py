"""The calling side of A2A: an interceptor that signs requests and checks answers."""

import asyncio
from datetime import timedelta

from a2a.client import ClientCallContext, ClientCallInterceptor
from a2a.client.interceptors import AfterArgs, BeforeArgs
from a2a.client.service_parameters import with_a2a_extensions
from a2a.types import Message, SendMessageResponse, StreamResponse
from google.protobuf import json_format
from google.protobuf.message import Message as Body

from .. import _native
from .._adapter import Mode
from .._agent import Agent
from .._errors import Refused
from .._hashed import Keep, discard
from .._records import exact, when
from ._wire import EXTENSION, HEADER, is_small, read, replace, setup, write

_STREAMS = ("send_message_streaming", "subscribe")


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
        given = setup(agent.home, keep, mode)
        self._client = _native.A2aClient(given, agent.session, exact(to), boundary, when(deadline))

    async def before(self, args: BeforeArgs) -> None:
        call = self._client.call()
        # A copy, as the caller may use one context for many calls at once.
        given = args.context or ClientCallContext()
        headers = dict(given.service_parameters or {})
        await asyncio.to_thread(_sign, call, args, headers)
        state = {**given.state, EXTENSION: call}
        args.context = given.model_copy(update={"state": state, "service_parameters": headers})

    async def after(self, args: AfterArgs) -> None:
        if args.result is not None:
            call = (args.context and args.context.state.get(EXTENSION)) or self._client.call()
            body, streams = _payload(args.result), args.method in _STREAMS
            if streams and is_small(body) and (checked := call.receive_at_once(write(body))):
                replace(body, checked)
            else:
                await asyncio.to_thread(lambda: replace(body, call.receive(write(body), streams)))

    async def check_notification(self, body: bytes | str) -> StreamResponse:
        """The event in the JSON that a webhook got, checked and enclosed as a reply is.

        Each notification stands alone, so each chunk has a boundary of its own.
        """
        try:
            reply = json_format.Parse(body, StreamResponse(), ignore_unknown_fields=True)
        except (json_format.ParseError, ValueError) as error:
            raise Refused("the notification is not an A2A event", "malformed") from error
        event = _payload(reply)
        await asyncio.to_thread(lambda: replace(event, self._client.notification(write(event))))
        return reply


def _sign(call: _native.A2aClientCall, args: BeforeArgs, headers: dict[str, str]) -> None:
    versions = [interface.protocol_version for interface in args.agent_card.supported_interfaces]
    if sent := call.sign(write(args.input), versions):
        body, header = sent
        args.input = read(body)
        if header:
            headers[HEADER] = header
        with_a2a_extensions([EXTENSION])(headers)


def _payload(reply: Body) -> Body:
    """What carries the seal. An empty reply stands for an empty message, which has none."""
    if not isinstance(reply, SendMessageResponse | StreamResponse):
        return reply
    kind = reply.WhichOneof("payload")
    return getattr(reply, kind) if kind else Message()
