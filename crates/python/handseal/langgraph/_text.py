"""The role-token rule, for the text that an agent wrote."""

import dataclasses
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic import BaseModel

from .._adapter import check_role_tokens


def check_written(written: Iterable[tuple[str, object]], given: Container[str]) -> None:
    """Refuses a role token in any of these values, each named by where it goes.

    A tool's output is not the agent's writing. Nor is a text that it was `given` and passes on.
    """
    for where, value in written:
        for text in _texts(value, tools=False):
            if text not in given:
                check_role_tokens(text, where)


def texts_in(value: object) -> set[str]:
    """What an agent is given. It is read before the agent runs, which may change it in place."""
    return set(_texts(value, tools=True))


def without_replies(state: Mapping[str, object]) -> list[object]:
    """A state without what its model said, which holds the arguments of each tool call."""
    items = (item for v in state.values() for item in (v if isinstance(v, list) else [v]))
    return [item for item in items if not isinstance(item, AIMessage)]


def _texts(value: object, tools: bool) -> Iterator[str]:
    stack, seen = [value], set[int]()
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            yield value
            continue
        if id(value) in seen:
            continue
        seen.add(id(value))
        match value:
            case ToolMessage() | {"role": "tool"} | {"type": "tool"} if not tools:
                pass
            case BaseMessage():
                if not isinstance(value.content, str):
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
