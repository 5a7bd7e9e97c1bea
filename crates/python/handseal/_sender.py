"""The calls that send through a gateway."""

import asyncio
import functools
import json
import math
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeAlias, TypeVar

from ._answer import Answer, read_answer
from ._events import encode
from ._records import exact

P = ParamSpec("P")
T = TypeVar("T")

Start: TypeAlias = Callable[[str, Callable[[Any], Any]], Future[Any]]
"""Starts a call that is given as JSON. The function makes its result from the JSON that ends it."""


def _blocking(start: Callable[P, Future[T]]) -> Callable[P, T]:
    @functools.wraps(start)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return start(*args, **kwargs).result()

    return call


def _awaitable(start: Callable[P, Future[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(start)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(start(*args, **kwargs))

    return call


class Sender:
    """The sending half of a `Client`.

    A refusal is an `Answer`. Ctrl-C, or cancelling an `_async` twin, ends only the wait.
    """

    def __init__(self, start: Start) -> None:
        self._start = start

    def _send(
        self,
        to: str,
        text: str,
        *,
        once: bool = False,
        handoff: bool = False,
        context: str | None = None,
        timeout: float = 120,
        idempotency_key: str | None = None,
    ) -> Future[Answer]:
        """Sends a message to an agent or a session, and waits `timeout` seconds for the reply.

        With `once` there is one run, and no ping-pong or announce step. With `handoff` the message
        is a task, and both clients sign the steps of its handoff.
        """
        options = {"once": once, "handoff": handoff, "timeout": _seconds(timeout)}
        return self._submit("send", idempotency_key, to=to, text=text, context=context, **options)

    def _send_sibling(
        self,
        to: str,
        text: str,
        *,
        attachments: Iterable[Mapping[str, str]] = (),
        idempotency_key: str | None = None,
    ) -> Future[Answer]:
        """Sends peer chat of up to 4,096 bytes, which gets no reply."""
        files = [dict(attachment) for attachment in attachments]
        return self._submit("sibling", idempotency_key, to=to, text=text, attachments=files)

    def _spawn(
        self,
        agent: str,
        task: str,
        *,
        label: str | None = None,
        timeout: float | None = None,
        idempotency_key: str | None = None,
    ) -> Future[Answer]:
        """Starts a sub-agent, which may take `timeout` seconds. Its result comes as a run."""
        options = {"label": label, "timeout": _seconds(timeout)}
        return self._submit("spawn", idempotency_key, agent=agent, task=task, **options)

    def _event(self, action: str, detail: object = None) -> Future[int]:
        """Signs an event, with `detail` as JSON. Returns its position in the gateway's log."""
        call = {"event": {"action": exact(action), "detail": encode(detail)}}
        return self._start(json.dumps(call), int)

    def _submit(self, kind: str, key: str | None, **members: object) -> Future[Answer]:
        call = {kind: {"idempotencyKey": key, **members}}
        return self._start(exact(json.dumps(call, ensure_ascii=False)), read_answer)

    send, send_async = _blocking(_send), _awaitable(_send)
    send_sibling, send_sibling_async = _blocking(_send_sibling), _awaitable(_send_sibling)
    spawn, spawn_async = _blocking(_spawn), _awaitable(_spawn)
    event, event_async = _blocking(_event), _awaitable(_event)


def _seconds(timeout: float | None) -> float | str | None:
    """JSON has no infinity. As text, it reaches the rule that explains its refusal."""
    return str(timeout) if isinstance(timeout, float) and not math.isfinite(timeout) else timeout
