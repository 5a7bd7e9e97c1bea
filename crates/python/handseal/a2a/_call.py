"""A call on the server, and what checking it and sealing its replies have in common."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from a2a.server.agent_execution import RequestContext
from a2a.server.context import ServerCallContext
from a2a.types import Task
from a2a.utils.errors import InternalError, InvalidParamsError, TaskNotFoundError

from .. import _native
from .._adapter import Enforcement
from .._agent import Agent
from .._errors import Error, Refused
from .._hashed import Keep
from ._owners import Owners
from ._text import Cleaner
from ._wire import EXTENSION, Exchange


@dataclass(frozen=True, slots=True)
class Caller:
    """The agent that signed a call."""

    name: str
    """Empty if, in warn mode, the call failed its check."""
    note: str
    """The provenance note, for the model's system context."""


def caller(context: RequestContext) -> Caller:
    """Who signed the call that an executor is handling."""
    call: Call | None = context.call_context.state[EXTENSION]
    return call.caller if call else Caller("", _native.unverified_note())


class Call(Exchange):
    """A call on the server. One that warn mode lets through unguarded has none."""

    caller: Caller
    task_id = ""
    wraps = True
    task: bytes | None = None
    """The handoff's task, if this call opens one."""
    attempt: str | None = None
    """Its claim to the message's id, while it holds one."""
    ran = False
    """Whether the executor has been given the message."""
    tokens_sent = 0

    def __init__(self, agent: Agent, keep: Keep, handoff: str) -> None:
        super().__init__(agent, keep, handoff)
        self.sent, self.cleaner = Task(), Cleaner()


class Service:
    """Serves as `agent`. Its methods that are not `async` wait for the log."""

    def __init__(
        self, agent: Agent, store: Any, owners: Owners, keep: Keep, enforcement: Enforcement
    ) -> None:
        self._agent, self._home, self._store, self._owners = agent, agent.home, store, owners
        self._keep, self._enforcement = keep, enforcement

    @contextmanager
    def _step(self) -> Iterator[None]:
        with as_a2a_errors(), self._enforcement.step(self._agent.name):
            yield

    async def _stored(self, call: Call, context: ServerCallContext) -> Task | None:
        found = await self._store.get(call.task_id, context)
        return found if found is None or isinstance(found, Task) else found.task


@contextmanager
def as_a2a_errors() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if refusal.code == "no-task":
            # The caller is not told whether the task exists.
            logging.getLogger("handseal").warning("a task was not found: %s", refusal)
            raise TaskNotFoundError from None
        code = f"{refusal.code}: "
        raise InvalidParamsError(f"handseal: {code}{str(refusal).removeprefix(code)}") from refusal
    except Error as error:
        # Its text names this machine's files.
        logging.getLogger("handseal").exception("an A2A call could not be checked or signed")
        raise InternalError("handseal: unavailable") from error
