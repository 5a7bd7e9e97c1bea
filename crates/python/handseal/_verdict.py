"""The answer to a checked message."""

import json
from dataclasses import dataclass
from typing import Any, Literal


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


def read_verdict(text: str, recipient: str | None) -> Verdict:
    members = json.loads(text)
    return Verdict(
        decision=members["decision"],
        verified=members["verified"],
        sender=members["sender"],
        reasons=tuple(Reason(**reason) for reason in members["reasons"]),
        message=members["message"],
        context=members["extraSystemPrompt"],
        recipient=recipient,
        session=members["sessionKey"],
        wrapped=members["wrapped"],
        attachments=tuple(members.get("attachments", ())),
        audit=members["audit"],
    )
