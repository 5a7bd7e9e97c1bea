"""Handoffs whose work must not go on: cancelled, declined, resting on a revoked key, or lost."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ._agent import Agent
from ._errors import Error, Refused
from ._home import Home
from ._records import Record
from ._summaries import HandoffDetails

UNRECORDABLE = ("key_retired", "parent_violation", "stale")
"""Why a step that a restore or a prune took cannot be logged again, though its signature holds."""

_CODES = ("out_of_order", "key_revoked", "no-handoff", *UNRECORDABLE)


def look_up(home: Home, id: str) -> HandoffDetails | None:
    try:
        return home.handoff_show(id)
    except Refused:
        return None


def is_open(handoff: HandoffDetails) -> bool:
    return handoff["state"] in ("requested", "acknowledged")


def is_stopped(handoff: HandoffDetails) -> bool:
    return bool(handoff["key_revoked"]) or handoff["state"] in ("cancelled", "declined")


def reason(handoff: HandoffDetails) -> str:
    """What its last step gives, if that is a cancel or a decline."""
    return Record.claimed_by(handoff["tokens"][-1]).reason or ""


def check_not_stopped(handoff: HandoffDetails) -> None:
    subject = f"the handoff {handoff['interaction_id']}"
    if revoked := handoff["key_revoked"]:
        cure = f"`handseal keys rotate {revoked['agent']}` replaces"
        raise Refused(f"{subject} rests on a revoked key, which {cure}", "key_revoked")
    if is_stopped(handoff):
        raise Refused(f"{subject} was {handoff['state']}", "out_of_order")


def check_open(agent: Agent, id: str) -> None:
    """As `Agent.handoff_check_open`, but says what has become of the handoff."""
    try:
        agent.handoff_check_open(id)
    except Refused:
        check_not_stopped(find(agent.home, id))
        raise


def find(home: Home, id: str) -> HandoffDetails:
    if handoff := look_up(home, id):
        return handoff
    cause = "it was pruned, or restored from an older back-up, or the work began with another log"
    raise Refused(f"the log lacks the handoff {id}: {cause}", "no-handoff")


@contextmanager
def advising(way_out: str) -> Iterator[None]:
    """Adds the framework's way out to a refusal that every retry would meet again."""
    try:
        yield
    except Refused as refusal:
        if refusal.code not in _CODES or way_out in str(refusal):
            raise
        raise Refused(f"{refusal}. {way_out}", refusal.code) from None


def cancel_onward(agent: Agent, id: str) -> None:
    """Withdraws what `agent` has just handed on, if its own handoff was stopped as it worked."""
    if (handoff := look_up(agent.home, id)) and is_stopped(handoff):
        for child in handoff["children"]:
            if (child["from"], child["state"]) == (agent.name, "requested"):
                # The refusal that led here matters more.
                with suppress(Error):
                    agent.handoff_cancel(child["interaction_id"], "its parent was stopped")
