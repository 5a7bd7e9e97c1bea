"""Handoffs and their signed records."""

import json
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from os import PathLike
from typing import Literal, TypeAlias

from . import _native
from ._errors import Refused

Payload: TypeAlias = str | bytes | PathLike[str]
"""A task or an output: text, hashed as UTF-8, or bytes, or a `Path`, whose file is streamed."""

When: TypeAlias = str | timedelta | datetime
"""A span, or a time, which is local unless it has an offset. Text is read as the command reads it."""


@dataclass(frozen=True, slots=True)
class Digest:
    """Stands for a payload that an adapter has hashed already."""

    sha256: str


@dataclass(frozen=True, slots=True)
class Record:
    """One signed step of a handoff. It holds hashes, and no payload."""

    interaction_id: str
    kind: Literal["request", "ack", "decline", "result", "accept", "cancel"]
    author: str
    counterparty: str
    content_hash: str | None
    """The SHA-256 of the task or the output, in hex."""
    status: Literal["done", "failed"] | None
    reason: str | None
    parent: str | None
    deadline: datetime | None
    hops: int | None
    time: datetime
    token: str = field(repr=False)
    """The record as one line of URL-safe text, for another home."""
    tool: str | None = None
    """The MCP tool that a request calls."""

    @staticmethod
    def claimed_by(token: str) -> "Record":
        """What a token says, with nothing checked. `Home.handoff_record` checks it."""
        return read_record(*_native.read_token(exact(token)))


def read_record(text: str, token: str) -> Record:
    members = json.loads(text)
    return Record(
        interaction_id=members["interaction_id"],
        kind=members["type"].removeprefix("handoff_"),
        author=members["author"],
        counterparty=members["counterparty_id"],
        content_hash=members.get("payload_hash") or members.get("result_hash"),
        deadline=read_time(members["deadline"]) if "deadline" in members else None,
        time=read_time(members["time"]),
        token=token,
        **{name: members.get(name) for name in ("status", "reason", "parent", "hops", "tool")},
    )


def read_time(text: str) -> datetime:
    # Python 3.10 does not read the `Z`.
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def when(time: When | None) -> str | None:
    """A span or a time, as the library reads it."""
    if isinstance(time, timedelta):
        return f"{time // timedelta(milliseconds=1)}ms"
    return time.astimezone().isoformat() if isinstance(time, datetime) else time and exact(time)


def reference(handoff: str | Record) -> str:
    return handoff.token if isinstance(handoff, Record) else exact(handoff)


def content(payload: Payload | Digest) -> bytes | PathLike[str] | Digest:
    if isinstance(payload, str):
        return exact(payload).encode()
    if isinstance(payload, bytes | Digest | PathLike):
        return payload
    raise TypeError(f"a payload is a str, bytes or a Path, not {type(payload).__name__}")


def failure_text(error: BaseException) -> str:
    """What is signed as the result of work that raised."""
    return f"{type(error).__name__}: {error}".encode(errors="backslashreplace").decode()


def exact(text: str) -> str:
    """The text, if UTF-8 can carry it."""
    if not isinstance(text, str):
        raise TypeError(f"expected a str, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        message = f"the text has a lone surrogate at offset {error.start}, which UTF-8 cannot carry"
        raise Refused(message, "malformed") from None
    return text
