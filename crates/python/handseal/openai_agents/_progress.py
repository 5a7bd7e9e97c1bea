"""Where a run stands, and how that travels inside the SDK's `RunState`.

A state has no place for other libraries' data. Its table of the tools that each agent has used can
be read and set, is saved with it, and may name agents that do not exist, so the progress is an
entry there: the name `handseal:progress`, with one JSON text for its list of tools.
"""

import json
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from agents import RunResult, RunResultStreaming, RunState

from .._errors import Refused

Result = TypeVar("Result", RunResult, RunResultStreaming)

_FORMAT = "handseal-openai-agents-v2"
_READABLE = (_FORMAT, "handseal-openai-agents-v1")
_ENTRY = "handseal:progress"


@dataclass
class Progress:
    """All that is needed to go on with a run."""

    agent: str
    """The SDK's name for the agent that has the run."""
    handoff: str | None = None
    """The handoff that led to it."""
    acknowledged: bool = False
    turn: dict[str, Any] = field(default_factory=dict)
    """The sender's last model `input` and `output`, until the handoff is acknowledged."""
    suspect: dict[str, Any] | None = None
    """An item with a role token that a model wrote, which the next receiver must not read."""
    on_server: bool = False
    """The server holds the history, so a model reads more than its input."""
    salt: str = ""
    """The key of the HMACs that stand for secrets, once a result has held one."""
    tools: dict[str, Any] = field(default_factory=dict)
    """Version 1 has its paused agent tools here, by call id. Version 2 has each in its own state."""

    @classmethod
    def from_json(cls, saved: dict[str, Any] | str) -> "Progress":
        try:
            members = json.loads(saved if isinstance(saved, str) else json.dumps(saved))
            if members.pop("format") in _READABLE:
                return cls(**members)
        except (AttributeError, KeyError, TypeError, ValueError):
            pass
        raise Refused(f"the run's progress is not in the format {_FORMAT}", "malformed")

    def to_json(self) -> dict[str, Any]:
        return {"format": _FORMAT, **vars(self)}

    def save_in(self, state: RunState[Any]) -> RunState[Any]:
        entries = state.get_tool_use_tracker_snapshot()
        state.set_tool_use_tracker_snapshot(entries | {_ENTRY: [json.dumps(self.to_json())]})
        return state

    def save_with(self, result: Result) -> Result:
        """Has each state that is made from this result carry the progress."""
        vars(result)["to_state"] = partial(self._to_state, result)
        return result

    def _to_state(self, result: Any) -> RunState[Any]:
        return self.save_in(type(result).to_state(result))


def saved_in(state: RunState[Any]) -> str:
    """The progress that a state carries, or an empty text."""
    return "".join(state.get_tool_use_tracker_snapshot().get(_ENTRY, []))
