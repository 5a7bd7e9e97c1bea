"""The role-token rule, for the text that an agent wrote."""

import dataclasses
from collections import deque
from collections.abc import Container, Iterable, Mapping

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic import BaseModel

from .. import _native
from .._adapter import check_role_tokens
from ._memo import Memo


def check_written(written: Iterable[tuple[str, object]], given: Container[str]) -> None:
    """Refuses a role token in any of these values, each named by where it goes.

    A tool's output is not the agent's writing. Nor is a text that it was `given` and passes on.
    """
    for where, value in written:
        for text in _native.role_token_texts(value, _parts_but_tools, False):
            if text not in given:
                check_role_tokens(text, where)


def token_texts(value: object) -> set[str]:
    """The texts in a value that have a role token, whoever wrote them."""
    return set(_native.role_token_texts(value, _parts, True))


def state_token_texts(memo: Memo, key: str, value: object) -> set[str]:
    """The same, for a key of the state."""
    return set[str]().union(*memo.map(key, value, token_texts, token_texts))


def given_token_texts(memo: Memo, input: object, state: Mapping[str, object]) -> set[str]:
    """The same, for all that a node is given. Its input is mostly the state's own values."""
    if type(input) is dict:
        input = [item for item in input.items() if state.get(item[0]) is not item[1]], [*input]
    return token_texts(input).union(*(state_token_texts(memo, *item) for item in state.items()))


def without_replies(state: Mapping[str, object]) -> list[object]:
    """A state without what its model said, which holds the arguments of each tool call."""
    items = (item for v in state.values() for item in (v if isinstance(v, list) else [v]))
    return [item for item in items if not isinstance(item, AIMessage)]


def _parts_but_tools(value: object) -> list[object]:
    return [] if isinstance(value, ToolMessage) else _parts(value)


def _parts(value: object) -> list[object]:
    """Where to look for text in a value that is no plain list or dict."""
    match value:
        case BaseMessage():
            # A model reads the blocks of a message as one text.
            whole = "" if isinstance(value.content, str) else str(value.text)
            return [*filter(None, [whole, *vars(value).values()])]
        case Mapping():
            return [dict(value.items())]
        case list() | tuple() | set() | frozenset() | deque():
            return [*value]
        case BaseModel():
            return [field for _, field in value]
        case _ if dataclasses.is_dataclass(value):
            return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return []
