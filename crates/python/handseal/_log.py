"""Questions to a home's log and to its access rules."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

from . import _native
from ._errors import HomeError
from ._records import When, exact, read_time, when
from ._threads import in_thread

Outcome: TypeAlias = Literal["ok", "flagged", "denied"]


@dataclass(frozen=True, slots=True)
class LogRecord:
    """One record of the log, as it is stored. `Home.verify` says whether it is genuine."""

    seq: int
    time: datetime
    action: str
    outcome: Outcome
    identity: str | None
    """The sender or the author. It is only a claim for a message that did not verify, and for an
    application's event that is not `signed`."""
    scope: str | None
    """The recipient."""
    detail: Any
    session_id: str | None
    session_seq: int | None
    signed: bool = False
    """Whether it is an application's event that `identity` has signed, with a key that counts."""
    codes: tuple[str, ...] = ()
    """The codes of the reasons for which it was flagged or denied, such as `replay`."""


@dataclass(frozen=True, slots=True)
class Access:
    """What the access rules say of a pair. It is true if they admit it."""

    allowed: bool
    reason: str
    """The rule that admits it, or what to add."""

    def __bool__(self) -> bool:
        return self.allowed


class Log:
    """The part of `Home` that answers questions, and changes nothing."""

    _native: _native.Home

    def audit_tail(
        self,
        n: int | None = None,
        *,
        agent: str | None = None,
        sender: str | None = None,
        to: str | None = None,
        action: str | None = None,
        outcome: Outcome | None = None,
        reason: str | None = None,
        since: When | None = None,
        until: When | None = None,
        run: str | None = None,
        after: int | None = None,
    ) -> list[LogRecord]:
        """The last `n` matching records, or the first `n` that are `after` a record's number.

        They come oldest first. The default is 20, or all with `since`, `after` or `run`.
        """
        names = {
            "agent": agent,
            "from": sender,
            "to": to,
            "action": action,
            "outcome": outcome,
            "reason": reason,
            "since": when(since),
            "until": when(until),
            "run": run,
        }
        query = {name: value and exact(value) for name, value in names.items()}
        return [_read(*line) for line in _native.audit_tail(self._native, n, after, query)]

    def rules_check(self, sender: str, to: str, *, tool: str | None = None) -> Access:
        """Whether `sender` may message `to` or, given a `tool`, call that."""
        names = exact(sender), exact(to), tool and exact(tool)
        return Access(*_native.rules_check(self._native, *names))

    audit_tail_async = in_thread(audit_tail)


def _read(signed: bool, codes: list[str], line: bytes) -> LogRecord:
    try:
        members = json.loads(line)
        return LogRecord(
            time=read_time(members["time"]),
            signed=signed,
            codes=tuple(codes),
            **{name: members[name] for name in ("seq", "action", "outcome", "detail")},
            **{
                name: members.get(name)
                for name in ("identity", "scope", "session_id", "session_seq")
            },
        )
    except (ValueError, KeyError, TypeError) as error:
        raise HomeError("a line of the log is damaged: `verify` says which") from error
