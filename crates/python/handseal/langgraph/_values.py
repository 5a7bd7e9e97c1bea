"""The bytes of a state's values. They are the same before and after a checkpoint."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

from langchain_core.messages import BaseMessage, RemoveMessage
from pydantic import BaseModel, v1

from .._canonical import canonical, concealed, is_secret, plain
from .._errors import Refused
from ._memo import Memo, Pieces

Encoded: TypeAlias = dict[str, Pieces]
"""The members of a JSON object, each as its bytes."""


class Encoder:
    """Stands for a secret with its HMAC under `salt`, which never leaves the checkpoint.

    A thread of version 1 has no salt, and its values keep the bytes that were signed.
    """

    def __init__(self, salt: str, memo: Memo) -> None:
        self.salt, self.memo = salt, memo

    def value(self, value: object) -> bytes:
        # A checkpoint turns a lone surrogate into a question mark.
        return canonical(value, self._plain, surrogates="replace")

    def members(self, values: Mapping[str, Any]) -> Encoded:
        return _each(values, lambda _, value: [self.value(value)])

    def state(self, values: Mapping[str, Any]) -> Encoded:
        """The same bytes for a state's keys, most of which were encoded a hop ago."""
        return _each(values, self._remembered)

    def digests(self, state: Encoded) -> dict[str, str]:
        return {key: self.memo.sha256(key, pieces) for key, pieces in state.items()}

    def hashes(self, values: Mapping[str, Any]) -> dict[str, str]:
        return self.digests(self.state(values))

    def _remembered(self, key: str, value: object) -> Pieces:
        if type(value) is not list:
            return self.memo.map(key, value, ("value", self.salt), self.value)
        slices = self.memo.map(key, value, ("items", self.salt), lambda v: self.value(v)[1:-1])
        return [b"[", *[piece for items in slices for piece in (b",", items)][1:], b"]"]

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


def _each(values: Mapping[str, Any], encode: Callable[[str, Any], Pieces]) -> Encoded:
    encoded = {}
    for key, value in values.items():
        try:
            encoded[key] = encode(key, value)
        except Refused as refusal:
            advice = "Leave the key out of keys=, or make it an UntrackedValue"
            raise Refused(f'the key "{key}": {refusal}. {advice}', refusal.code) from None
    return encoded


_name = lru_cache(maxsize=1024, typed=True)(canonical)


def joined(members: Encoded) -> Pieces:
    """The object that `canonical` would write."""
    pieces = [b"{"]
    for place, key in enumerate(sorted(members)):
        pieces += [b"%s%s:" % (b"," if place else b"", _name(key)), *members[key]]
    return [*pieces, b"}"]
