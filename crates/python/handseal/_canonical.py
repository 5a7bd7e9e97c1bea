"""The bytes that the adapters hash for a framework's values. Every framework brings pydantic."""

import base64
import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from ._errors import Refused


def plain(value: object) -> object:
    """One step from a value that JSON lacks towards one that it has."""
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        return sorted(value, key=canonical)
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, Iterator):
        raise TypeError("reading an iterator would use it up")
    return to_jsonable_python(value)


def canonical(value: object, convert: Callable[[object], object] = plain) -> bytes:
    """Compact JSON in UTF-8, with sorted keys. A lone surrogate stands as its JSON escape."""
    try:
        return json.dumps(
            value, default=convert, ensure_ascii=False, separators=(",", ":"), sort_keys=True
        ).encode(errors="backslashreplace")
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused(f"a value cannot be signed: {error}", "malformed") from error


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def derived_id(*facts: object) -> str:
    """An interaction id that a retry arrives at again."""
    return sha256(canonical(facts))[:32]
