"""Seals: what they sign, and where they travel."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from a2a.server.events import Event
from a2a.types import (
    AgentCard,
    ListTaskPushNotificationConfigsResponse,
    ListTasksResponse,
    SendMessageRequest,
    TaskPushNotificationConfig,
)
from google.protobuf.message import Message as Body

from .._agent import Agent
from .._canonical import canonical, derived_id, sha256
from .._errors import Refused
from .._hashed import Hashed, Keep
from .._verdict import Verdict, read_verdict
from ._content import content

EXTENSION = "urn:handseal:a2a:v1"
"""The extension's URI, and the metadata key of a seal."""

HEADER = "handseal-seal"
"""Carries the seal of a call that has no message."""

WAY_OUT = "End the task with cancel_task, and send the work as a new task"
"""For a task whose handoff was stopped."""

# Signed cards, tasks' ids and tasks' hashes hold the URI, so seals have a version of their own.
_FORMAT = "handseal-a2a-seal-v2"

# These replies have no metadata, so the seal is the first line of a string field.
_SEAL_FIELDS: dict[type, str] = {
    ListTasksResponse: "next_page_token",
    ListTaskPushNotificationConfigsResponse: "next_page_token",
    TaskPushNotificationConfig: "token",
    AgentCard: "description",
}


@dataclass(frozen=True, slots=True)
class Seal:
    """A seal as it was read. Nothing in it is true until `Exchange.check` has passed."""

    envelope: Any = None
    tokens: list[str] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def read(text: object) -> "Seal":
        """A seal that cannot be read counts as none, and is logged as such."""
        with suppress(ValueError, RecursionError):
            match json.loads(text) if isinstance(text, str) else None:
                case {"envelope": envelope, "tokens": list(tokens), "notes": dict(notes)}:
                    if all(isinstance(token, str) for token in tokens):
                        return Seal(envelope, tokens, notes)
        return Seal()

    @property
    def sender(self) -> str:
        return str(self.envelope.get("senderAgentId")) if isinstance(self.envelope, dict) else ""


class Exchange:
    """One call and its replies. Each seal names the one before, so none can be moved or skipped."""

    def __init__(self, agent: Agent, keep: Keep, handoff: str) -> None:
        self.agent, self.keep, self.handoff = agent, keep, handoff
        self._last: str | None = None
        self._question: str | None = None
        """A call between organisations, as its envelope. Its replies need no rule of their own."""

    def seal(self, body: Body, to: str, tokens: Sequence[str] = (), **notes: object) -> str:
        """Signs `body`. The seal is one string, as metadata would turn numbers to doubles."""
        hashed = content(body)
        statement = self._statement(body, hashed, tokens, notes)
        envelope = sign(self.agent, to, statement.decode(), self._question)
        self._passed(hashed, statement, envelope)
        seal = {"envelope": envelope, "tokens": tokens, "notes": notes}
        return json.dumps(seal, separators=(",", ":"))

    def check(self, body: Body, seal: Seal) -> Verdict:
        """Whatever the config's mode, only a flawless seal passes."""
        body.DiscardUnknownFields()
        hashed = content(body)
        statement = self._statement(body, hashed, seal.tokens, seal.notes)
        # The recipient is never taken from the wire, so a seal for another agent fails.
        params = {"sessionKey": _session(self.agent.name), "message": statement.decode()}
        signature = {} if seal.envelope is None else {"agentEnvelope": seal.envelope}
        request = json.dumps({"method": "agent", "params": params | signature}).encode()
        verdict = read_verdict(*self.agent.home._native.check(request, self._question))
        if verdict.reasons:
            raise Refused(verdict.reasons[0].message, verdict.reasons[0].code)
        if not verdict.verified:
            raise Refused("nothing is checked while the config's mode is off", "unsigned")
        self._passed(hashed, statement, seal.envelope)
        return verdict

    def _statement(self, body: Body, hashed: bytes, tokens: Sequence[str], notes: object) -> bytes:
        subject = {"type": body.DESCRIPTOR.name, "sha256": sha256(hashed)}
        extras = {"tokens": tokens, "notes": sha256(canonical(notes))}
        return canonical({"format": _FORMAT, **subject, "after": self._last, **extras})

    def _passed(self, hashed: bytes, statement: bytes, envelope: Any) -> None:
        if self._last is None and org_of(envelope["senderAgentId"]):
            self._question = json.dumps(envelope)
        self._last = envelope["signature"]
        self.keep(Hashed(self.handoff, "message", hashed))
        self.keep(Hashed(self.handoff, "seal", statement))


def sign(agent: Agent, to: str, text: str, question: str | None = None) -> Any:
    """The envelope. Nothing is logged, so this also tries whether `agent` can sign for `to`."""
    if question is None:
        request = agent.sign(_session(to), text)
    else:
        request = json.loads(agent._home.sign_response(agent.session, _session(to), text, question))
    envelope = request["params"].get("agentEnvelope")
    if envelope is None:
        raise Refused("nothing is signed while the config's mode is off", "unsigned")
    return envelope


def _session(agent: str) -> str:
    """Not the main session, whose name each home chooses."""
    return f"agent:{agent}:a2a"


def put_seal(carrier: Body, seal: str) -> None:
    if isinstance(carrier, Event):
        carrier.metadata[EXTENSION] = seal
    else:
        name = _SEAL_FIELDS[type(carrier)]
        setattr(carrier, name, f"{EXTENSION} {seal}\n{getattr(carrier, name)}")


def take_seal(carrier: Body) -> Seal:
    if not isinstance(carrier, Event):
        name = _SEAL_FIELDS[type(carrier)]
        line, _, own = getattr(carrier, name).partition("\n")
        if not line.startswith(f"{EXTENSION} "):
            return Seal()
        setattr(carrier, name, own)
        return Seal.read(line.removeprefix(EXTENSION))
    if EXTENSION not in carrier.metadata:
        return Seal()
    seal = carrier.metadata[EXTENSION]
    del carrier.metadata[EXTENSION]
    if not carrier.metadata:
        carrier.ClearField("metadata")
    return Seal.read(seal)


def org_of(agent: str) -> str:
    """A partner's name, or for one of our own agents an empty text."""
    return agent.partition("@")[2]


def as_known_to(other: str, agent: Agent) -> str:
    """The name by which the agent `other` knows ours."""
    return f"{agent.name}@{agent.home.org}" if org_of(other) else agent.name


def handoff_of(task: str, caller: str) -> str:
    """A task's handoff, as its server knows that. It has the task's id, and a partner's its name too."""
    return f"{task}@{org}" if task and (org := org_of(caller)) else task


def task_id(sender: str, to: str, request: Any) -> str:
    """The id of the task that a call is about, if any.

    A first message that is sent again names the same one.
    """
    if isinstance(request, SendMessageRequest):
        message = request.message
        return message.task_id or derived_id(EXTENSION, sender, to, message.message_id)
    return str(getattr(request, "task_id", None) or getattr(request, "id", ""))


def check_protocol(versions: Sequence[str]) -> None:
    """The SDK's translation to A2A 0.3 changes fields, so that no seal would hold."""
    if versions and all(version.startswith("0.") for version in versions):
        raise Refused("A2A 0.3 cannot carry signatures: use a 1.0 interface", "old-protocol")
