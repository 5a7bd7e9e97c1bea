"""The shapes of what `Home.handoff_list` and `Home.handoff_show` return."""

from typing import Any, Literal, TypedDict


class RevokedStep(TypedDict):
    """Where a revoked key signed: in the handoff that was asked about, or in an ancestor."""

    interaction_id: str
    agent: str
    key_id: str


class _WhereItApplies(TypedDict, total=False):
    overdue: bool
    status: Literal["done", "failed"]
    parent_checked: bool
    tool: str


# `from` is a keyword, so a class cannot declare it.
_Parties = TypedDict("_Parties", {"from": str, "to": str})


class HandoffSummary(_Parties, _WhereItApplies):
    """A handoff at a glance."""

    interaction_id: str
    state: Literal[
        "requested", "acknowledged", "declined", "cancelled", "done", "failed", "accepted"
    ]
    key_revoked: RevokedStep | None
    """If set, the handoff can only be declined or cancelled."""
    requested_at: str
    updated_at: str
    deadline: str | None
    hops: int | None
    parent: str | None


class _WhereChildrenAreLeftOut(TypedDict, total=False):
    more_children: bool


class HandoffFamily(HandoffSummary, _WhereChildrenAreLeftOut):
    """A handoff with its steps, and the tree of its children."""

    records: list[dict[str, Any]]
    children: list["HandoffFamily"]


class HandoffDetails(HandoffFamily):
    """The same, with the token of each step."""

    tokens: list[str]
