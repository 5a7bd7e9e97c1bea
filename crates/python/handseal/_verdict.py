"""The answer to a checked message."""

import json
from dataclasses import dataclass
from typing import Any, Literal, final


@dataclass(frozen=True, slots=True)
class Reason:
    """One thing that is wrong with a request. The code is stable; the message is for people."""

    code: str
    message: str


@dataclass(frozen=True, slots=True)
class Verdict:
    """The answer to one request. It is false if the request was rejected."""

    decision: Literal["deliver", "reject", "pass"]
    verified: bool
    """Whether the envelope passed every check. A verified request can still be rejected."""
    sender: str | None
    """Who sent it if `verified`, and otherwise who it claims to be from."""
    reasons: tuple[Reason, ...]
    message: str | None
    """The text for the model's user turn."""
    context: str | None
    """The text to add to the model's system context."""
    recipient: str | None
    """The agent that gets it. Route by this, not by anything in the request."""
    session: str | None
    """The recipient's session."""
    wrapped: bool
    """Whether `message` stands inside the untrusted-content boundary."""
    attachments: tuple[dict[str, Any], ...]
    """Those of peer chat. Their text is held to the rules, but stands outside the boundary."""
    audit: str | None
    """The outcome in the log, if there is a record."""

    def __bool__(self) -> bool:
        return self.decision != "reject"


@final
@dataclass(frozen=True, slots=True)
class Delivered(Verdict):
    """A verdict that is true: the request reaches its recipient."""

    decision: Literal["deliver", "pass"]
    message: str
    recipient: str
    session: str

    def __bool__(self) -> Literal[True]:
        return True


@final
@dataclass(frozen=True, slots=True)
class Rejected(Verdict):
    """A verdict that is false."""

    decision: Literal["reject"]

    def __bool__(self) -> Literal[False]:
        return False


def read_verdict(
    decision: Any,
    verified: bool,
    sender: str | None,
    reasons: str | None,
    message: Any,
    context: str | None,
    recipient: Any,
    session: Any,
    wrapped: bool,
    attachments: str | None,
    audit: str | None,
) -> Delivered | Rejected:
    return (Rejected if decision == "reject" else Delivered)(
        decision,
        verified,
        sender,
        tuple(Reason(**reason) for reason in json.loads(reasons)) if reasons else (),
        message,
        context,
        recipient,
        session,
        wrapped,
        tuple(json.loads(attachments)) if attachments else (),
        audit,
    )
