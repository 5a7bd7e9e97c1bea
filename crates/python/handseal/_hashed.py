"""Content that is recorded by its hash alone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias


@dataclass(frozen=True, slots=True)
class Hashed:
    """Bytes that an adapter hashed. The log has only the hash, so keep them for a dispute."""

    interaction_id: str
    kind: Literal["task", "result", "message", "seal"]
    """`handseal verify --payload` finds all but a `message`, whose hash is in its `seal`."""
    content: bytes = field(repr=False)


Keep: TypeAlias = Callable[[Hashed], object]
"""Is given each `Hashed`, perhaps on another thread, and again if a step is retried."""


def discard(hashed: Hashed) -> None:
    pass
