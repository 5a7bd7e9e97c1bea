"""The bytes that the adapters hash for a framework's values. Every framework brings pydantic."""

import base64
import dataclasses
import hashlib
import hmac
import json
import sys
from collections.abc import Callable, Iterator
from datetime import date, time
from enum import Enum
from types import BuiltinFunctionType, FunctionType
from typing import Any, Literal, TypeGuard
from uuid import UUID

from pydantic import BaseModel, Secret
from pydantic_core import to_jsonable_python

from . import _native
from ._errors import Refused


def is_secret(value: object) -> TypeGuard[Secret[object]]:
    return not isinstance(value, type) and hasattr(value, "get_secret_value")


def concealed(secret: bytes, salt: str) -> dict[str, str]:
    """Stands for a secret, whose own JSON is a mask. Without the salt it confirms no guess."""
    return {"hmac-sha256": hmac.digest(salt.encode(), secret, "sha256").hex()}


def plain(value: object) -> object:
    """One step from a value that JSON lacks towards one that it has. It opens any object."""
    try:
        return as_data(value)
    except ValueError:
        return _reduced(value)


def as_data(value: object) -> object:
    """As `plain`, but it raises for an object that has no JSON form."""
    if isinstance(value, type | FunctionType | BuiltinFunctionType):
        return {"name": f"{value.__module__}.{value.__qualname__}"}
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
    # A program that has an array has imported NumPy.
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        data = value.tolist() if value.dtype.hasobject else value.tobytes()
        return {"dtype": value.dtype.str, "shape": value.shape, "data": data}
    return to_jsonable_python(value)


def _reduced(value: object) -> object:
    """What `copy` would rebuild an object from. Unlike a pickle, it is the same for a copy."""
    recipe = value.__reduce_ex__(2)
    if isinstance(recipe, str):
        return {"name": recipe}
    return {"object": [list(part) if isinstance(part, Iterator) else part for part in recipe]}


def canonical(
    value: object,
    convert: Callable[[object], object] = plain,
    surrogates: Literal["backslashreplace", "replace"] = "backslashreplace",
) -> bytes:
    """Compact JSON in UTF-8, with sorted keys. A lone surrogate stands as its JSON escape.

    A dict whose keys JSON cannot write or sort stands as `{"pairs": [[KEY, VALUE], ...]}`.
    """

    def members(value: dict[Any, object]) -> list[tuple[str, object]]:
        if len(renamed := {_stored_key(key): item for key, item in value.items()}) == len(value):
            value = renamed
        try:
            return [(_name(key), value[key]) for key in sorted(value)]
        except TypeError:
            keys = sorted(value, key=lambda key: canonical(key, convert, surrogates))
            return [("pairs", [[key, value[key]] for key in keys])]

    def scalar(value: object) -> bytes:
        return json.dumps(value, ensure_ascii=False).encode(errors=surrogates)

    try:
        return _native.canonical(value, convert, members, scalar)
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused(f"a value cannot be signed: {error}", "malformed") from error


def _name(key: object) -> str:
    if not isinstance(key, str | int | float | None):
        raise TypeError("JSON has no name for this key")
    return key if isinstance(key, str) else json.dumps(key)


def _stored_key(key: object) -> object:
    """A dict's key as JSON and MessagePack give it back."""
    match key:
        case Enum():
            return _stored_key(key.value)
        case UUID():
            return str(key)
        case date() | time():
            return key.isoformat()
        case tuple():
            return tuple(map(_stored_key, key))
    return key


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def derived_id(*facts: object) -> str:
    """An interaction id that a retry arrives at again."""
    return sha256(canonical(facts))[:32]
