"""Content that is recorded by its hash alone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias


@dataclass(frozen=True, slots=True)
class Hashed:
    """Bytes that an adapter hashed. The log has only the hash, so keep them for a dispute."""

    interaction_id: str
    kind: Literal["task", "result", "message", "seal", "envelope"]
    """`handseal verify --payload` finds a `task`, a `result` and a logged `seal`.

    A `message` has its hash in its `seal`. An `envelope` signs a `seal` that may not be logged.
    """
    content: bytes = field(repr=False)


Keep: TypeAlias = Callable[[Hashed], object]
"""Is given each `Hashed`, perhaps on another thread, and again if a step is retried."""


def discard(hashed: Hashed) -> None:
    pass
