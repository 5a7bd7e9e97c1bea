"""An application's own events, in sessions that the log closes."""

import json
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
        self.id = exact(id)
        self._session = _native.Session(home, self.id, agent and exact(agent))

    def event(self, action: str, detail: object = None) -> int:
        """Logs the next event, with `detail` as JSON. Returns its position in the log."""
        try:
            action, text = exact(action), encode(detail)
        except BaseException:
            self._session.skip()
            raise
        return self._session.event(action, text)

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


def encode(detail: object) -> str:
    try:
        text = json.dumps(
            {} if detail is None else detail,
            ensure_ascii=False,
            allow_nan=False,
            separators=(",", ":"),
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused(f"the detail is not JSON: {error}", "malformed") from error
    return exact(text)
