"""What became of something that was sent through a gateway."""

from dataclasses import dataclass
from typing import Any, Literal, final

from ._verdict import Reason


@final
@dataclass(frozen=True, slots=True)
class Answer:
    """What became of a message or a task. It is true if the status is `ok` or `accepted`."""

    status: Literal["ok", "accepted", "rejected", "timeout", "error"]
    reply: str | None
    """The first reply, inside the untrusted-content boundary."""
    reasons: tuple[Reason, ...]
    """Why it was rejected or failed, or what was flagged."""
    verified: bool
    """Whether there is a reply, and its signature verified."""
    bound: bool
    """Whether that signature shows that it answers this very message."""
    idempotency_key: str
    """Sending again with it fetches this answer or a later one, and starts no second run."""
    handoff: str | None
    """The id of the handoff, if one was asked for."""
    child_session: str | None
    """For a spawn, the sub-agent's session."""

    def __bool__(self) -> bool:
        return self.status in ("ok", "accepted")


def read_answer(members: dict[str, Any]) -> Answer:
    return Answer(
        reasons=tuple(Reason(**reason) for reason in members.pop("reasons")),
        idempotency_key=members.pop("idempotencyKey"),
        child_session=members.pop("childSession"),
        **members,
    )
