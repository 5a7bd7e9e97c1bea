"""Whose each task, context and message id is. The log decides, so all replicas agree."""

import asyncio
import base64
import functools
import re
import secrets
from typing import Any

from a2a.server.context import ServerCallContext
from a2a.types import ListTasksRequest, ListTasksResponse, Task
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, MAX_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import InvalidParamsError

from .._agent import Agent
from .._canonical import derived_id
from .._errors import Refused

_TASK_ID = re.compile("[0-9a-f]{32}")
_REMEMBERED_TASKS = 65_536


class Owners:
    """The owners of what `agent` serves."""

    def __init__(self, agent: Agent, store: Any) -> None:
        self._agent, self._log, self._store = agent, agent.home._native, store
        # A handoff's parties never change. One that is not found raises, and is not remembered.
        self._parties = functools.lru_cache(_REMEMBERED_TASKS)(self._read_parties)

    def of_task(self, id: str) -> str | None:
        # Any other text could be a handoff's token, which looking it up would log.
        if not _TASK_ID.fullmatch(id):
            return None
        try:
            sender, receiver = self._parties(id)
        except Refused:
            return self._log.holder(self._action("task", id))
        return sender if receiver == self._agent.name else None

    def claim_task(self, id: str, caller: str) -> None:
        """Any partner can open a handoff with any task's id, so only this says whose a task is."""
        if "@" in caller:
            self._log.claim(self._action("task", id), caller)

    def of_context(self, id: str) -> str | None:
        return self._log.holder(self._action("context", id))

    def claim_context(self, id: str, contender: str) -> str:
        """Its owner, which is `contender` if it had none."""
        return self._log.claim(self._action("context", id), contender)

    def claim_message(self, task: str, id: str) -> str | None:
        """A name for this attempt to run the message. `None` if another has it and has not let go."""
        attempt, action = secrets.token_hex(16), self._action("message", task, id)
        while (holder := self._log.claim(action, attempt)) != attempt:
            if not self._log.holder(self._action("released", holder)):
                return None
            action = self._action("retry", holder)
        return attempt

    def release(self, attempt: str) -> None:
        """Lets one retry claim the message."""
        self._log.claim(self._action("released", attempt), attempt)

    def only(self, owner: str, tasks: Any) -> list[Task]:
        return [task for task in tasks if self.of_task(task.id) == owner]

    async def page(
        self, owner: str, request: ListTasksRequest, context: ServerCallContext
    ) -> ListTasksResponse:
        """A page of `owner`'s tasks. A store cannot filter by sender, so all that match are read."""
        after = _read_token(request.page_token) if request.page_token else None
        size = request.page_size or DEFAULT_LIST_TASKS_PAGE_SIZE
        query = ListTasksRequest()
        query.CopyFrom(request)
        query.page_size, query.page_token = MAX_LIST_TASKS_PAGE_SIZE, ""
        total, newest = 0, list[Task]()
        while True:
            found = await self._store.list(query, context)
            own = await asyncio.to_thread(self.only, owner, found.tasks)
            total += len(own)
            newest += [task for task in own if after is None or _position(task) < after]
            newest = sorted(newest, key=_position, reverse=True)[: size + 1]
            if not found.next_page_token:
                break
            query.page_token = found.next_page_token
        token = _token(newest[size - 1]) if len(newest) > size else ""
        return ListTasksResponse(
            tasks=newest[:size], total_size=total, page_size=size, next_page_token=token
        )

    def _read_parties(self, id: str) -> tuple[str, str]:
        handoff = self._agent.home.handoff_show(id)
        return handoff["from"], handoff["to"]

    def _action(self, *facts: str) -> str:
        return "adapter.claim." + derived_id("a2a", self._agent.name, *facts)


def _position(task: Task) -> tuple[int, str]:
    """A2A lists tasks by this, from the greatest down."""
    return task.status.timestamp.ToNanoseconds(), task.id


def _token(last: Task) -> str:
    return base64.urlsafe_b64encode("{} {}".format(*_position(last)).encode()).decode()


def _read_token(token: str) -> tuple[int, str]:
    try:
        time, id = base64.urlsafe_b64decode(token).decode().split(" ")
        return int(time), id
    except ValueError:
        raise InvalidParamsError(f"Invalid page token: {token}") from None
