"""Lists one caller's tasks."""

from typing import Any

from a2a.server.context import ServerCallContext
from a2a.types import ListTasksRequest, ListTasksResponse, Task
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, MAX_LIST_TASKS_PAGE_SIZE

from .. import _native
from ._call import Call, serving


async def own_page(
    call: Call, store: Any, request: ListTasksRequest, context: ServerCallContext
) -> ListTasksResponse:
    """A store cannot filter by sender, so all the tasks that match are read."""
    size = request.page_size or DEFAULT_LIST_TASKS_PAGE_SIZE
    query = ListTasksRequest()
    query.CopyFrom(request)
    query.page_size, query.page_token = MAX_LIST_TASKS_PAGE_SIZE, ""
    total, newest = 0, list[Task]()
    while True:
        found = await store.list(query, context)
        own = await call.visible(list(found.tasks))
        total += len(own)
        newest, token = await _choose(newest + own, request.page_token, size)
        if not found.next_page_token:
            return ListTasksResponse(
                tasks=newest[:size], total_size=total, page_size=size, next_page_token=token
            )
        query.page_token = found.next_page_token


async def _choose(tasks: list[Task], after: str, size: int) -> tuple[list[Task], str]:
    times = [(task.id, task.status.timestamp.ToJsonString()) for task in tasks]
    chosen, token = await serving(lambda: _native.a2a_paginate(times, after, size))
    return [tasks[at] for at in chosen], token
