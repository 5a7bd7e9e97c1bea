"""An agent of a home: it signs messages and takes the steps of handoffs."""

import asyncio
import copy
import json
from types import TracebackType
from typing import TYPE_CHECKING, Any, final

from . import _native
from ._client import Client
from ._keys import Place, remote
from ._records import (
    Digest,
    Payload,
    Record,
    When,
    content,
    exact,
    failure_text,
    read_record,
    reference,
    when,
)
from ._threads import in_thread

if TYPE_CHECKING:
    from ._home import Home


class Agent:
    """An agent of a home, speaking in one of its sessions. `Home.agent` makes one.

    A handoff is named by its id, or by one of its records or tokens, which is checked and logged
    first. A step can be repeated: the same content gives the first record again, and other content
    is `Refused`.
    """

    _texts: tuple[bytes, ...] = ()
    _gateway: tuple[str | None, Place] | None = None

    def __init__(self, home: "Home", name: str) -> None:
        self.home, self._home = home, home._native
        self.name, self.session = self._home.agent(exact(name))

    def __repr__(self) -> str:
        return f"<handseal.Agent {self.session!r}>"

    def sign(self, to: str, message: str, context: str | None = None) -> dict[str, Any]:
        """Signs a message for an agent or a session. Refuses what the receiver would reject."""
        context = context and exact(context)
        return dict(json.loads(self._home.sign(self.session, exact(to), exact(message), context)))

    def sign_sibling(self, to: str, text: str) -> dict[str, Any]:
        """Signs peer chat of up to 4,096 bytes."""
        return dict(json.loads(self._home.sign_sibling(self.session, exact(to), exact(text))))

    def connect(self, url: str | None = None, *, ca: Place = None) -> Client:
        """Connects to the gateway at `url`, `HANDSEAL_GATEWAY` or the one that the home has joined.

        `ca` is a PEM file of the only certificates to trust for it.
        """
        client = Client(_native.Client(self._home, self.session, remote(url, ca)))
        with client._connecting() as connected:
            connected.result()
        return client

    async def connect_async(self, url: str | None = None, *, ca: Place = None) -> Client:
        """The same."""
        client = Client(
            await asyncio.to_thread(_native.Client, self._home, self.session, remote(url, ca))
        )
        with client._connecting() as connected:
            await asyncio.wrap_future(connected)
        return client

    def handoff_request(
        self,
        to: str,
        task: Payload,
        *,
        id: str | None = None,
        parent: str | Record | None = None,
        deadline: When | None = None,
        hops: int | None = None,
    ) -> Record:
        """Asks another agent to do `task`. Only with an `id` of your own is a retry no new request.

        `deadline` may be text such as `"10m"`, or a time, which is local unless it has an offset.
        `hops` is how often the task may be handed on.
        """
        return self._request(to, task, id, parent, deadline, hops)

    def handoff_ack(self, handoff: str | Record, task: Payload) -> Record:
        """Takes on a task, as received. If it differs, an alert is logged and nothing is signed."""
        return self._answer("ack", handoff, task)

    def handoff_decline(self, handoff: str | Record, reason: str | None = None) -> Record:
        """Turns a request down. The reason is logged as text."""
        return self._close("decline", handoff, reason)

    def handoff_result(
        self, handoff: str | Record, output: Payload, *, failed: bool = False
    ) -> Record:
        """Signs the outcome of an acknowledged task."""
        return self._answer("failed" if failed else "done", handoff, output)

    def handoff_accept(self, handoff: str | Record, output: Payload) -> Record:
        """Confirms a result, as received. If it differs, an alert is logged and nothing is signed."""
        return self._answer("accept", handoff, output)

    def handoff_cancel(self, handoff: str | Record, reason: str | None = None) -> Record:
        """Withdraws a request that has no result. The reason is logged as text."""
        return self._close("cancel", handoff, reason)

    def handoff_check_open(self, handoff: str | Record) -> None:
        """Raises unless this agent could sign a result now. Call it before paused work goes on."""
        _native.check_open(self._home, self._author(), reference(handoff))

    def quoting(self, *texts: str) -> "Agent":
        """The same agent, whose steps for a partner also sign that these texts are in the content.

        An auditor can then find an answer by its plain text, where the result is JSON around it.
        """
        quoting = copy.copy(self)
        quoting._texts = tuple(exact(text).encode() for text in texts)
        return quoting

    def through(self, gateway: str | None = None, *, ca: Place = None) -> "Agent":
        """The same agent, whose handoffs are in a gateway's log in place of the home's.

        The default is `HANDSEAL_GATEWAY`, or else the gateway that the home has joined.
        """
        through = copy.copy(self)
        through._gateway = remote(gateway, ca)
        return through

    def working_on(self, handoff: str | Record, task: Payload) -> "Work":
        """A `with` or `async with` block: the ack on entry, and the result or failure on exit."""
        return Work(self, handoff, task)

    sign_async = in_thread(sign)
    sign_sibling_async = in_thread(sign_sibling)
    handoff_request_async = in_thread(handoff_request)
    handoff_ack_async = in_thread(handoff_ack)
    handoff_decline_async = in_thread(handoff_decline)
    handoff_result_async = in_thread(handoff_result)
    handoff_accept_async = in_thread(handoff_accept)
    handoff_check_open_async = in_thread(handoff_check_open)
    handoff_cancel_async = in_thread(handoff_cancel)

    def _author(self) -> tuple[str, list[bytes], tuple[str | None, Place] | None]:
        return self.name, list(self._texts), self._gateway

    def _request(
        self,
        to: str,
        task: Payload | Digest,
        id: str | None,
        parent: str | Record | None = None,
        deadline: When | None = None,
        hops: int | None = None,
    ) -> Record:
        terms = {
            "id": id and exact(id),
            "parent": None if parent is None else reference(parent),
            "deadline": when(deadline),
            "hops": hops,
        }
        author = self._author()
        return read_record(*_native.request(self._home, author, exact(to), content(task), terms))

    def _answer(self, step: str, handoff: str | Record, payload: Payload | Digest) -> Record:
        named, hashed = reference(handoff), content(payload)
        return read_record(*_native.reply(self._home, self._author(), step, named, hashed, None))

    def _close(self, step: str, handoff: str | Record, reason: str | None) -> Record:
        named, reason = reference(handoff), reason and exact(reason)
        return read_record(*_native.reply(self._home, self._author(), step, named, None, reason))


@final
class Work:
    """A task in hand. Set `output` in the block; its exit signs that.

    If the block raises, `output` becomes the exception's name and text, that is signed as a
    failure, and the exception goes on.
    """

    __slots__ = ("_agent", "_handoff", "_result", "_task", "ack", "output")

    ack: Record

    def __init__(self, agent: Agent, handoff: str | Record, task: Payload) -> None:
        self._agent, self._handoff, self._task = agent, handoff, task
        self._result: Record | None = None
        self.output: Payload = b""

    @property
    def result(self) -> Record:
        """The signed result, once the block has ended."""
        if self._result is None:
            raise AttributeError("there is no result until the block has ended")
        return self._result

    def __enter__(self) -> "Work":
        self.ack = self._agent.handoff_ack(self._handoff, self._task)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None:
            self.output = failure_text(error).encode()
        handoff = self.ack.interaction_id
        self._result = self._agent.handoff_result(handoff, self.output, failed=error is not None)

    __aenter__ = in_thread(__enter__)
    __aexit__ = in_thread(__exit__)
