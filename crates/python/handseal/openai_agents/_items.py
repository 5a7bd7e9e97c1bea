"""The SDK's items and outputs as bytes to hash, and as text to check."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from agents import get_conversation_history_wrappers

from .._adapter import check_role_tokens
from .._canonical import as_data, canonical, concealed, is_secret
from .._errors import Refused

_TASK_FORMAT = "handseal-openai-agents-v1"


def payload(value: object, salt: Callable[[], str] | None) -> bytes:
    """JSON for a value that has such a form, or else the text that the SDK would give a model.

    A secret stands as its HMAC under the salt. With none it is written out, for a check to read.
    """

    def convert(value: object) -> object:
        if isinstance(value, deque):
            return list(value)
        if not is_secret(value):
            return as_data(value)
        secret = value.get_secret_value()
        return concealed(canonical(secret, convert), salt()) if salt else secret

    if not isinstance(value, str):
        with suppress(Refused):
            return canonical(value, convert)
    return str(value).encode(errors="surrogatepass")


def json_copy(value: object) -> Any:
    """A copy that JSON can hold, in which any other object stands as its text."""
    with suppress(Refused):
        return json.loads(canonical(value, as_data))
    if isinstance(value, dict):
        return {str(key): json_copy(member) for key, member in value.items()}
    return [json_copy(each) for each in value] if isinstance(value, list) else str(value)


def handoff_task(turn: dict[str, Any], received: list[Any]) -> bytes:
    """The sender's last turn, with its calls' arguments as they stand in `received`, if they do."""
    calls = {item.get("call_id"): item["arguments"] for item in received if "arguments" in item}
    output = [
        item | {"arguments": calls[item["call_id"]]}
        if "arguments" in item and item.get("call_id") in calls.keys() - {None}
        else item
        for item in turn["output"]
    ]
    return canonical({"format": _TASK_FORMAT, "input": turn["input"], "output": output})


def repeated_task(handoff: str) -> bytes:
    """The task of a run that is resumed after its handoff has ended."""
    return canonical({"format": _TASK_FORMAT, "repeats": handoff})


def by_models(items: list[Any]) -> list[Any]:
    """The items that a model wrote, and no person or tool."""
    return [
        item
        for item in items
        if isinstance(item, dict)
        and item.get("role", "assistant") == "assistant"
        and not str(item.get("type")).endswith(("_output", "_response"))
        and not _is_nested_history(item.get("content"))
    ]


def _is_nested_history(content: object) -> bool:
    # The SDK folds everyone's words into one message, whose parts were checked at that handoff.
    # A model's own content is a list, so it cannot pass for this.
    return isinstance(content, str) and get_conversation_history_wrappers()[0] in content


def check_text(value: object, where: str) -> None:
    """Refuses a role token in any text of an item, or of a list of them."""
    check_role_tokens("\n".join(_texts(value)), where)


def has_role_token(value: object) -> bool:
    try:
        check_text(value, "")
    except Refused:
        return True
    return False


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
        # Arguments and structured answers are JSON, whose escapes could hide a token.
        if "\\" in value and value.lstrip().startswith(("{", "[", '"')):
            with suppress(ValueError, RecursionError):
                yield from _texts(json.loads(value))
    elif isinstance(value, dict):
        yield from _texts([*value, *value.values()])
    elif isinstance(value, list):
        # A model reads a message's parts as one text.
        yield "".join(str(part.get("text", "")) for part in value if isinstance(part, dict))
        for each in value:
            yield from _texts(each)
    elif value is not None:
        yield str(value)
