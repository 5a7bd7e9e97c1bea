"""What one run has worked out about its state, so that a hop pays only for what has changed.

Nothing is taken on trust. Each use walks the value, and compares it with a snapshot.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar
from uuid import UUID

from pydantic import BaseModel

from .._native import Snapshot

T = TypeVar("T")

Pieces: TypeAlias = list[bytes]
"""Bytes that are not joined, so that the unchanged ones are neither copied nor compared."""

_IMMUTABLE = bytes, date, datetime, time, timedelta, Decimal, UUID


class Memo:
    """Parallel nodes share it without a lock: an entry is replaced whole, and checked when used."""

    def __init__(self) -> None:
        self._parts: dict[tuple[str, int], tuple[Snapshot | None, dict[Hashable, Any]]] = {}
        self._hashed: dict[Hashable, list[tuple[bytes, hashlib._Hash]]] = {}

    def map(self, key: str, value: Any, fact: Hashable, derive: Callable[[Any], T]) -> list[T]:
        """What `derive`, which `fact` names, gives for each part of a state key's value.

        A list's parts are slices of it, so that one that grows keeps most. Any other value is one.
        """
        parts = [value]
        if type(value) is list:
            # About the root of its length, which seldom changes as it grows.
            size = 1 << (len(value).bit_length() + 1) // 2
            parts = [value[start : start + size] for start in range(0, len(value), size)]
        return [self._derived((key, n), part, fact, derive) for n, part in enumerate(parts)]

    def _derived(
        self, place: tuple[str, int], part: object, fact: Hashable, derive: Callable[[Any], T]
    ) -> T:
        snapshot, facts = self._parts.get(place, (None, {}))
        if not (snapshot and snapshot.matches(part)):
            snapshot, facts = self._parts[place] = Snapshot.of(part, _attributes), {}
        derived: T = facts[fact] if fact in facts else derive(part)
        # Another thread may have changed it meanwhile.
        if fact not in facts and snapshot and snapshot.matches(part):
            facts[fact] = derived
        return derived

    def sha256(self, name: Hashable, pieces: Pieces) -> str:
        """Hashes from the first piece that differs from those last hashed under this name."""
        hashed = []
        for piece, known in zip(pieces, self._hashed.get(name, ())):
            if piece != known[0]:
                break
            hashed.append(known)
        state = hashed[-1][1] if hashed else hashlib.sha256()
        for piece in pieces[len(hashed) :]:
            state = state.copy()
            state.update(piece)
            hashed.append((piece, state))
        self._hashed[name] = hashed
        return state.hexdigest()


@lru_cache(maxsize=1024)
def _attributes(kind: type) -> tuple[str, ...] | None:
    """The attributes that settle an instance's bytes and texts. None if anything else might."""
    if kind in _IMMUTABLE:
        return ()
    if hasattr(kind, "get_secret_value") or hasattr(kind, "keys"):
        return None
    if issubclass(kind, BaseModel):
        is_usual = kind.__iter__ is BaseModel.__iter__
        return ("__dict__", "__pydantic_extra__") if is_usual else None
    if dataclasses.is_dataclass(kind):
        names = tuple(field.name for field in dataclasses.fields(kind))
        return None if issubclass(kind, Iterable | BaseException | int | float) else names
    return ("_value_",) if issubclass(kind, Enum) else None
