import json
import os
import threading
from types import TracebackType
from typing import final

from . import _native
from ._errors import Refused
from ._records import exact
from ._threads import in_thread


@final
class Session:
    """A `with` or `async with` block of the application's own events. `Home.session` makes one.

    Events are numbered before they are written, so one that is lost shows as a gap.
    """

    def __init__(self, home: _native.Home, id: str, agent: str | None) -> None:
        self._home, self.id, self._agent = home, exact(id), agent
        self._next = 0
        # By process: in a forked child, a lock that another thread held is never released.
        self._locks: dict[int, threading.Lock] = {}

    def event(self, action: str, detail: object = None) -> int:
        """Logs the next event, with `detail` as JSON. Returns its position in the log."""
        # Held over the write, so that threads reach the log in the order of their numbers.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            self._next += 1
            return append(self._home, action, detail, self._agent, self.id, self._next - 1)

    def __enter__(self) -> "Session":
        self.event("session.start")
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.event("session.end", kind and {"error": kind.__name__})

    event_async = in_thread(event)
    __aenter__ = in_thread(__enter__)
    __aexit__ = in_thread(__exit__)


def append(
    home: _native.Home,
    action: str,
    detail: object,
    agent: str | None,
    session: str | None = None,
    seq: int | None = None,
) -> int:
    try:
        text = json.dumps(
            {} if detail is None else detail,
            ensure_ascii=False,
            allow_nan=False,
            separators=(",", ":"),
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused(f"the detail is not JSON: {error}", "malformed") from error
    return home.append_event(exact(action), agent and exact(agent), session, seq, exact(text))
