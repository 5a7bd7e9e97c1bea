"""What both sides agree on: the bytes of a body, its seal, and the outcome of a task."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from a2a.server.events import Event
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.types import (
    Part,
    SendMessageRequest,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatusUpdateEvent,
)
from a2a.utils.errors import InvalidAgentResponseError
from google.protobuf import json_format
from google.protobuf.message import Message as Body

from .._agent import Agent
from .._canonical import canonical, derived_id, sha256
from .._errors import Refused
from .._hashed import Hashed, Keep
from .._verdict import Verdict

EXTENSION = "urn:handseal:a2a:v1"
"""The extension's URI, and the metadata key of a seal."""

HEADER = "handseal-seal"
"""Carries the seal of a call that has no message."""

_FINAL = (
    TaskState.TASK_STATE_COMPLETED,
    TaskState.TASK_STATE_FAILED,
    TaskState.TASK_STATE_CANCELED,
    TaskState.TASK_STATE_REJECTED,
)


class Exchange:
    """One call and its replies. Each seal names the one before, so none can be moved or skipped."""

    def __init__(self, agent: Agent, keep: Keep, handoff: str) -> None:
        self.agent, self.keep, self.handoff = agent, keep, handoff
        self._last: str | None = None

    def seal(self, body: Body, to: str, tokens: Sequence[str]) -> str:
        """Signs `body`. The seal is one string, as metadata would turn numbers to doubles."""
        hashed = content(body)
        statement = self._statement(body, hashed, tokens)
        envelope = self.agent.sign(_session(to), statement.decode())["params"].get("agentEnvelope")
        if envelope is None:
            raise Refused("nothing is signed while the config's mode is off", "unsigned")
        self._passed(hashed, statement, envelope)
        return json.dumps({"envelope": envelope, "tokens": tokens}, separators=(",", ":"))

    def check(self, body: Body, seal: object) -> tuple[Verdict, list[str]]:
        """The verdict and the tokens. Whatever the mode, only a flawless seal passes."""
        body.DiscardUnknownFields()
        hashed, (envelope, tokens) = content(body), _read(seal)
        statement = self._statement(body, hashed, tokens)
        # The recipient is never taken from the wire, so a seal for another agent fails.
        params = {"sessionKey": _session(self.agent.name), "message": statement.decode()}
        signature = {} if envelope is None else {"agentEnvelope": envelope}
        verdict = self.agent.home.check({"method": "agent", "params": params | signature})
        if verdict.reasons:
            raise Refused(verdict.reasons[0].message, verdict.reasons[0].code)
        if not verdict.verified:
            raise Refused("nothing is checked while the config's mode is off", "unsigned")
        self._passed(hashed, statement, envelope)
        return verdict, tokens

    def _statement(self, body: Body, hashed: bytes, tokens: Sequence[str]) -> bytes:
        subject = {"type": body.DESCRIPTOR.name, "sha256": sha256(hashed)}
        return canonical({"format": EXTENSION, **subject, "after": self._last, "tokens": tokens})

    def _passed(self, hashed: bytes, statement: bytes, envelope: Any) -> None:
        self._last = envelope["signature"]
        self.keep(Hashed(self.handoff, "message", hashed))
        self.keep(Hashed(self.handoff, "seal", statement))


def _session(agent: str) -> str:
    """Not the main session, whose name each home chooses."""
    return f"agent:{agent}:a2a"


def _read(seal: object) -> tuple[object, list[str]]:
    """A seal that cannot be read counts as none, and is logged as such."""
    with suppress(ValueError, RecursionError):
        match json.loads(seal) if isinstance(seal, str) else None:
            case {"envelope": envelope, "tokens": list(tokens)}:
                return envelope, tokens
    return None, []


def signer(seal: object) -> str:
    """Who a seal claims to be from."""
    envelope, _ = _read(seal)
    return str(envelope.get("senderAgentId")) if isinstance(envelope, dict) else ""


def take_seal(carrier: Event) -> object:
    if EXTENSION not in carrier.metadata:
        return None
    seal = carrier.metadata[EXTENSION]
    del carrier.metadata[EXTENSION]
    return seal


def content(body: Body) -> bytes:
    """Every field but the seal, and the tenant, which transports fill in."""
    try:
        fields = json_format.MessageToDict(body)
    except (ValueError, json_format.Error) as error:
        raise Refused(f"a value cannot be signed: {error}", "malformed") from error
    fields.pop("tenant", None)
    carrier = fields.get("message", {}) if isinstance(body, SendMessageRequest) else fields
    carrier.get("metadata", {}).pop(EXTENSION, None)
    if carrier.get("metadata") == {}:
        del carrier["metadata"]
    return canonical(_exact(fields))


def _exact(value: object) -> object:
    """A2A's numbers are doubles: 5.0 is 5, and a large integer may have been rounded already."""
    if isinstance(value, dict):
        return {key: _exact(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_exact(item) for item in value]
    if isinstance(value, int | float) and abs(value) >= 2**53:
        raise Refused(f"A2A may have rounded the number {value}: send it as text", "malformed")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def text_parts(body: Body) -> Iterator[Part]:
    """Every text part that has text, wherever it stands."""
    if isinstance(body, Part):
        if body.text:
            yield body
        return
    for field, value in body.ListFields():
        if field.message_type and field.message_type.file is body.DESCRIPTOR.file:
            for inner in [value] if isinstance(value, Body) else value:
                yield from text_parts(inner)


def handoff_id(sender: str, to: str, request: SendMessageRequest) -> str:
    """The id of the task and of its handoff. A message that is sent again names the same one."""
    return request.message.task_id or derived_id(EXTENSION, sender, to, request.message.message_id)


def named_task(request: Any) -> str:
    """The task that a call with no message is about, if any."""
    return str(getattr(request, "task_id", None) or getattr(request, "id", ""))


def is_final(event: Event) -> bool:
    return isinstance(event, Task | TaskStatusUpdateEvent) and event.status.state in _FINAL


def outcome(task: Task) -> bytes:
    """The result of a task's handoff: the same whether it was streamed, returned or fetched."""
    return content(Task(id=task.id, status=task.status, artifacts=task.artifacts))


def follow(task: Task, event: Event) -> None:
    """Brings `task` up to date with an event of its stream."""
    if isinstance(event, Task):
        task.CopyFrom(event)
    elif isinstance(event, TaskStatusUpdateEvent):
        task.id = event.task_id
        task.status.CopyFrom(event.status)
    elif isinstance(event, TaskArtifactUpdateEvent):
        # A stream that began after the first chunk ends with the whole task instead.
        with suppress(InvalidAgentResponseError):
            append_artifact_to_task(task, event)
