"""A run, as a handler is given it."""

import concurrent.futures
from typing import Any, Literal, final

from ._sender import Sender
from ._threads import uncancellable


@final
class Run:
    """One message for the agent to act on, which its own client has checked."""

    def __init__(self, members: dict[str, Any], client: Sender) -> None:
        self.message: str = members["message"]
        """The text for the model's user turn, marked as untrusted if an agent wrote it."""
        self.context: str | None = members["context"]
        """The text to add to the model's system context."""
        self.sender: str | None = members["sender"]
        """The agent that signed it. `None` for the operator, and for what nobody signed."""
        self.verified: bool = members["verified"]
        """Whether an agent's signature verified."""
        self.session: str = members["session"]
        """The session that it runs in."""
        self.step: Literal["message", "reply", "announce", "spawn", "sibling"] = members["step"]
        self.label: str | None = members["label"]
        """For a spawned task, the parent's name for it."""
        self.handoff: str | None = members["handoff"]
        """The id of the handoff whose task this is."""
        self.attachments: tuple[dict[str, str], ...] = tuple(members["attachments"])
        """Those of peer chat. They stand outside the boundary."""
        self.client = client
        """Sends from inside this run, on any thread."""
        self._cancellation, self._ended = uncancellable(), uncancellable()

    def __repr__(self) -> str:
        return f"<handseal.Run {self.step} from {self.sender!r} in {self.session!r}>"

    @property
    def cancelled(self) -> bool:
        """Whether the reply is no longer wanted."""
        return self._cancellation.done()

    def wait_cancelled(self, timeout: float | None = None) -> bool:
        """Sleeps for `timeout` seconds, or until the run is cancelled. Returns `cancelled`."""
        return bool(concurrent.futures.wait([self._cancellation], timeout).done)
