"""The role-token rule, for the text that an agent wrote."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic import BaseModel

from .._adapter import check_role_tokens
from .._errors import Refused


def check_written(written: Iterable[tuple[str, object]], given: object) -> None:
    """Refuses a role token in any of these values, each named by where it goes.

    A tool's output is not the agent's writing. Nor is a text that it was `given` and passes on.
    """
    for where, value in written:
        for text in _texts(value, tools=False):
            try:
                check_role_tokens(text, where)
            except Refused:
                if text not in _texts(given, tools=True):
                    raise


def without_replies(state: Mapping[str, object]) -> list[object]:
    """A state without what its model said, which holds the arguments of each tool call."""
    items = (item for v in state.values() for item in (v if isinstance(v, list) else [v]))
    return [item for item in items if not isinstance(item, AIMessage)]


def _texts(value: object, tools: bool) -> Iterator[str]:
    stack, seen = [value], set[int]()
    while stack:
        value = stack.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        match value:
            case str():
                yield value
            case ToolMessage() | {"role": "tool"} | {"type": "tool"} if not tools:
                pass
            case BaseMessage():
                # A model reads the blocks of a message as one text.
                yield str(value.text)
                stack += filter(None, vars(value).values())
            case Mapping():
                stack += [*value, *value.values()]
            case list() | tuple() | set() | frozenset() | deque():
                stack += value
            case BaseModel():
                stack += [field for _, field in value]
            case _ if dataclasses.is_dataclass(value):
                stack += [getattr(value, field.name, None) for field in dataclasses.fields(value)]
