"""What passes between the SDK and the rules, which are in Rust: bodies, as protobuf's JSON."""

import base64
import functools
import json
from typing import Any, TypeAlias

from a2a import types
from a2a.types import Task, TaskState, TaskStatusUpdateEvent
from google.protobuf import json_format
from google.protobuf.message import Message as Body
from google.protobuf.struct_pb2 import ListValue, Struct, Value
from google.protobuf.timestamp_pb2 import Timestamp

from .. import _native
from .._adapter import Mode
from .._hashed import Hashed, Keep, discard
from .._home import Home

EXTENSION, HEADER, LOOKAHEAD_SECONDS, UNVERIFIED_NOTE = _native.a2a_constants()

Wire: TypeAlias = tuple[str, str]
"""The name of a body's type, and its JSON."""

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)
_FINAL = {number for name, number in TaskState.items() if _native.a2a_is_final(name)}


def setup(home: Home, keep: Keep, mode: Mode) -> Any:
    kept = None if keep is discard else lambda *members: keep(Hashed(*members))
    return home._native, kept, mode


def is_final(event: object) -> bool:
    return isinstance(event, Task | TaskStatusUpdateEvent) and event.status.state in _FINAL


def write(body: Body) -> Wire:
    try:
        text = _ENCODER.encode(_json(body))
    except (ValueError, RecursionError):
        # The rules refuse it.
        text = "null"
    return body.DESCRIPTOR.name, text


def read(wire: Wire, given: Body | None = None) -> Any:
    """The body that the rules gave back. In warn mode that may be the `given` one, with no JSON."""
    kind, text = wire
    return given if text == "null" else _fill(getattr(types, kind)(), json.loads(text))


def replace(body: Body, wire: Wire) -> None:
    if wire[1] != "null":
        body.Clear()
        _fill(body, json.loads(wire[1]))


def _fill(body: Body, members: dict[str, Any]) -> Body:
    """`ParseDict`, but for the usual fields of a chunk, where it costs more than a signature."""
    body.SetInParent()
    fields = _plain_fields(body.DESCRIPTOR)
    for key, value in members.items():
        name, inner = fields.get(key, ("", None))
        if not name or (inner is None and isinstance(value, list)):
            json_format.ParseDict({key: value}, body, max_recursion_depth=1000)
        elif inner is None:
            setattr(body, name, value)
        elif inner is Struct.DESCRIPTOR:
            getattr(body, name).SetInParent()
            getattr(body, name).update(value)
        elif isinstance(value, dict):
            _fill(getattr(body, name), value)
        else:
            for item in value:
                _fill(getattr(body, name).add(), item)
    return body


@functools.cache
def _plain_fields(kind: Any) -> dict[str, tuple[str, Any]]:
    """By its name in JSON, the name and any message type of each field that needs no decoding."""

    def is_plain(field: Any) -> bool:
        if not (inner := field.message_type):
            return field.type in (field.TYPE_STRING, field.TYPE_BOOL)
        is_a2as = inner.file is field.file and not inner.GetOptions().map_entry
        return is_a2as or inner is Struct.DESCRIPTOR

    return {it.json_name: (it.name, it.message_type) for it in kind.fields if is_plain(it)}


def _json(value: Any, field: Any = None) -> Any:
    """Protobuf's JSON, but NaN and the infinities, which gRPC carries, stand too."""
    match value:
        case str() | bool() | float():
            return value
        case Body() if not isinstance(value, (Value, Struct, ListValue, Timestamp)):
            return {inner.json_name: _json(member, inner) for inner, member in value.ListFields()}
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
    if field.message_type and field.message_type.GetOptions().map_entry:
        return {key: _json(member) for key, member in value.items()}
    return [_json(item, field) for item in value]


def is_small(body: Body) -> bool:
    """Whether it is converted quickly enough for the event loop."""
    return body.ByteSize() <= 64 << 10
