"""The bytes of a state's values. They are the same before and after a checkpoint."""

from collections import deque
from collections.abc import Mapping
from typing import Any, TypeAlias

from langchain_core.messages import BaseMessage, RemoveMessage
from pydantic import BaseModel, v1

from .._canonical import canonical, concealed, is_secret, plain, sha256
from .._errors import Refused

Encoded: TypeAlias = dict[str, bytes]
"""The members of a JSON object, each as its bytes."""


class Encoder:
    """Stands for a secret with its HMAC under `salt`, which never leaves the checkpoint.

    A thread of version 1 has no salt, and its values keep the bytes that were signed.
    """

    def __init__(self, salt: str) -> None:
        self.salt = salt

    def value(self, value: object) -> bytes:
        # A checkpoint turns a lone surrogate into a question mark.
        return canonical(value, self._plain, surrogates="replace")

    def members(self, values: Mapping[str, Any]) -> Encoded:
        encoded = {}
        for key, value in values.items():
            try:
                encoded[key] = self.value(value)
            except Refused as refusal:
                advice = "Leave the key out of keys=, or make it an UntrackedValue"
                raise Refused(f'the key "{key}": {refusal}. {advice}', refusal.code) from None
        return encoded

    def _plain(self, value: Any) -> object:
        # `add_messages` makes up ids, and other ones each time that it is asked.
        if isinstance(value, BaseMessage) and not isinstance(value, RemoveMessage):
            return {name: field for name, field in value if name != "id"}
        if not self.salt or isinstance(value, type):
            return plain(value)
        if is_secret(value):
            return concealed(self.value(value.get_secret_value()), self.salt)
        match value:
            case set() | frozenset():
                return sorted(value, key=self.value)
            case deque():
                return list(value)
            case bytearray() | memoryview():
                return bytes(value)
            case BaseException():
                return repr(value)
            case BaseModel() | v1.BaseModel():
                return _without_ids(dict(value))
        return plain(value)


def _without_ids(value: Any) -> object:
    """A message in a model's untyped field comes back from a checkpoint as a dict, with its id."""
    match value:
        case {"type": kind, "content": _, "response_metadata": _} if kind != "remove":
            return {name: field for name, field in value.items() if name != "id"}
        case dict():
            return {key: _without_ids(item) for key, item in value.items()}
        case list() | tuple() | deque():
            return [_without_ids(item) for item in value]
    return value


def joined(members: Encoded) -> bytes:
    """The object that `canonical` would write."""
    return b"{%s}" % b",".join(canonical(key) + b":" + members[key] for key in sorted(members))


def digests(members: Encoded) -> dict[str, str]:
    return {key: sha256(content) for key, content in members.items()}
