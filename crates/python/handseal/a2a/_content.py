"""The bytes that are hashed for a body, and for the outcome of a task."""

import base64
import json
from contextlib import suppress
from typing import Any

from a2a.server.events import Event
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.types import SendMessageRequest, Task, TaskArtifactUpdateEvent, TaskState
from a2a.types import TaskStatusUpdateEvent as StatusEvent
from a2a.utils.errors import InvalidAgentResponseError
from google.protobuf.message import Message as Body
from google.protobuf.struct_pb2 import ListValue, Struct, Value
from google.protobuf.timestamp_pb2 import Timestamp

from .._agent import Agent
from .._canonical import canonical
from .._errors import Refused

_FINAL = (
    TaskState.TASK_STATE_COMPLETED,
    TaskState.TASK_STATE_FAILED,
    TaskState.TASK_STATE_CANCELED,
    TaskState.TASK_STATE_REJECTED,
)
_WAITING = (TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED)


def content(body: Body) -> bytes:
    """Every field of a body that has no seal on it, but the tenant, which transports fill in."""
    try:
        fields = _json(body)
    except (ValueError, RecursionError) as error:
        raise Refused(f"a value cannot be signed: {error}", "malformed") from error
    fields.pop("tenant", None)
    # Taking a seal off leaves empty metadata where there may have been none.
    carrier = fields.get("message", {}) if isinstance(body, SendMessageRequest) else fields
    if carrier.get("metadata") == {}:
        del carrier["metadata"]
    return canonical(fields)


def _json(value: Any, field: Any = None) -> Any:
    """Protobuf's JSON, but 5.0 is 5, and NaN and the infinities, which gRPC carries, stand too."""
    match value:
        case str() | bool():
            return value
        case float():
            return int(value) if value.is_integer() else value
        case bytes():
            return base64.b64encode(value).decode()
        case int():
            member = field.enum_type and field.enum_type.values_by_number.get(value)
            return member.name if member else value
        case Value():
            kind = value.WhichOneof("kind")
            return _json(getattr(value, kind)) if kind and kind != "null_value" else None
        case Struct():
            return {key: _json(member) for key, member in value.fields.items()}
        case ListValue():
            return [_json(item) for item in value.values]
        case Timestamp():
            return value.ToJsonString()
        case Body():
            return {inner.json_name: _json(member, inner) for inner, member in value.ListFields()}
    if field.message_type and field.message_type.GetOptions().map_entry:
        return {key: _json(member) for key, member in value.items()}
    return [_json(item, field) for item in value]


def is_final(event: object) -> bool:
    return isinstance(event, Task | StatusEvent) and event.status.state in _FINAL


def ends_turn(event: object) -> bool:
    """Whether the agent has finished, or waits for its caller."""
    return isinstance(event, Task | StatusEvent) and event.status.state in _FINAL + _WAITING


def outcome(task: Task) -> bytes:
    """The result of a task's handoff: the same whether it was streamed, returned or fetched."""
    return content(Task(id=task.id, status=task.status, artifacts=task.artifacts))


def quoting(agent: Agent, other: str, hashed: bytes) -> Agent:
    """`agent`, set to sign the plain texts in a task or a result too if `other` is a partner's."""
    return agent.quoting(*_plain_texts(hashed)) if "@" in other else agent


def _plain_texts(hashed: bytes) -> list[str]:
    """The text of each message and artifact in a handoff's task or result, its parts joined."""
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        body = json.loads(hashed)
        messages = [body, body.get("message", {}), body.get("status", {}).get("message", {})]
        parts = (holder.get("parts", []) for holder in [*messages, *body.get("artifacts", [])])
        joined = ("".join(part.get("text", "") for part in each) for each in parts)
        return [text for text in joined if text]
    # A server can state a result that is no task. Its hash is then all that is signed.
    return []


def follow(task: Task, event: Event) -> None:
    """Brings `task` up to date with an event of its stream."""
    if isinstance(event, Task):
        task.CopyFrom(event)
    elif isinstance(event, StatusEvent):
        task.id = event.task_id
        task.status.CopyFrom(event.status)
    elif isinstance(event, TaskArtifactUpdateEvent):
        # If the stream began after the first chunk, its last seal brings the outcome.
        with suppress(InvalidAgentResponseError):
            append_artifact_to_task(task, event)
