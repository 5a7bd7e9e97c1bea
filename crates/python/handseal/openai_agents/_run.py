"""The handoffs of one call of `Runner`. Its methods that sign wait for the disk."""

import secrets
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from agents import Agent, ModelResponse, RunState, get_current_span
from agents.tool_context import ToolContext

from .. import _agent
from .._errors import Error, Refused
from .._hashed import Hashed
from .._records import failure_text
from .._stopped import advising, cancel_onward, check_not_stopped, check_open, find, is_open, reason
from ._calls import RunnerCall, ToolCall
from ._items import (
    by_models,
    check_text,
    handoff_task,
    has_role_token,
    json_copy,
    payload,
    repeated_task,
)
from ._progress import Progress, saved_in
from ._team import Team, is_handoff

# Not a run's own lock, which is held while its steps wait for the disk.
_SALTING = threading.Lock()

_ENDED_FIRST = "the run ended first"
_WAY_OUT = 'Start a new run or, to let a paused one go on unsigned, resume it with mode="warn"'


class Run:
    """Signs and checks each step of a run, as its hooks report them."""

    def __init__(self, team: Team, call: RunnerCall, progress: Progress) -> None:
        self.team, self.progress = team, progress
        self.opened = self.answered = False
        self.refusal: Error | None = None
        """Ends the run, even if the SDK has turned it into text for a model."""
        self.tool_calls: dict[str, ToolCall] = {}
        self._call, self._agent = call, call.agent
        self._checked: set[int] = set()
        self._input: list[Any] | None = None
        self._output: list[Any] = []
        self._history: list[Any] = []
        """What the run began with, until a handoff or a pause calls for checking it."""
        # A step whose wait was cancelled still finishes, and the run's end must follow it.
        self._lock = threading.RLock()
        self._live = False
        """Whether `progress.handoff` is still to be closed."""
        self._state: RunState[Any] | None = None

    @contextmanager
    def step(self) -> Iterator[None]:
        """A block whose refusal ends this run and those around it, unless the mode is `warn`."""
        try:
            with self.team.step(self.progress.agent), advising(_WAY_OUT):
                yield
        except Error as refusal:
            self._refuse(refusal)
            raise

    def _refuse(self, refusal: Error) -> None:
        self.refusal = self.refusal or refusal
        if self._call.outer:
            self._call.outer._refuse(refusal)

    def prepare(self) -> None:
        """Finds a wrong set-up, and reads a paused run's progress, before the SDK does anything."""
        call = self._call
        with self.step():
            self.team.check(call.agent, self._checked, alone=bool(call.tool or not call.outer))
        if isinstance(call.input, RunState):
            with self.step():
                self._restore(call.input)
            self._state = call.input

    def _restore(self, state: RunState[Any]) -> None:
        call = self._call
        if saved := saved_in(state) or call.resume:
            self.progress = Progress.from_json(saved)
            return
        # A run that never left its first agent has nothing to show.
        names = {item.agent.name for item in state.get_interruptions()} - {call.agent.name}
        if names or call.tool:
            raise _unsigned(min(names, default=call.agent.name))

    def open(self) -> None:
        """Takes up a paused run's handoff, or opens one from the agent whose tool made the call."""
        call = self._call
        with self._lock:
            if self.opened or self.refusal:
                return
            if isinstance(call.input, RunState):
                with self.step():
                    self._resume()
            elif call.outer and (tool := call.tool):
                with self.step():
                    self._check_task(call.outer, tool, call.input)
                with self.step():
                    task = payload(tool.arguments if call.as_tool else call.input, self._salt)
                    sender = call.outer.team.roster[tool.agent]
                    self._receive(self._request(sender, self._signer(), task, tool.handoff))
                    self._acknowledge(task)
            self.opened = True

    def _check_task(self, outer: "Run", tool: ToolCall, input: str | list[Any]) -> None:
        where = f"what {tool.agent!r} wrote for {self.progress.agent!r}"
        if self._call.as_tool:
            check_text(tool.arguments, where)
        # A token in the input passes if no model can have put it there.
        if has_role_token(input):
            check_text([each.arguments for each in list(outer.tool_calls.values())], where)
            check_text(by_models(input) if isinstance(input, list) else None, where)

    def _resume(self) -> None:
        progress = self.progress
        if not progress.handoff:
            if not self._call.outer:
                self.team.home._native.check_signer(self._signer().name)
            return
        with self._dropping_if_refused():
            paused = find(self.team.home, progress.handoff)
            # This adapter's own decline stands for a failure before the ack.
            failed = paused["state"] == "declined" and reason(paused).startswith(_ENDED_FIRST)
            if paused["key_revoked"] or not failed:
                check_not_stopped(paused)
            self._live = is_open(paused)
            if paused["state"] == "acknowledged":
                check_open(self._signer(), progress.handoff)
            elif self._live and progress.acknowledged:
                self._live = False
                raise Refused(f"the log lacks the ack of {progress.handoff}", "no-handoff")
        if not self._live:
            # The state is resumed a second time, as after a failure.
            begun = progress.acknowledged
            task = repeated_task(progress.handoff) if begun else handoff_task(progress.turn, [])
            sender = self.team.home.agent(paused["from"])
            self._receive(self._request(sender, self._signer(), task, None))
            if begun:
                self._acknowledge(task)

    @property
    def works_on_handoff(self) -> bool:
        outer = self._call.outer
        return self._live or bool(outer and outer.works_on_handoff)

    def check_open(self) -> None:
        """Lets a tool run only while the handoffs that led to it could still get a result."""
        with self.step():
            if outer := self._call.outer:
                outer.check_open()
        with self._lock, self.step(), self._dropping_if_refused():
            if self._live and self.progress.acknowledged and self.progress.handoff:
                check_open(self._signer(), self.progress.handoff)
        if self.refusal:
            raise self.refusal

    @contextmanager
    def _dropping_if_refused(self) -> Iterator[None]:
        """A stopped handoff gets no result. Only warn mode has the run's state forget it."""
        try:
            yield
        except Refused:
            self._live = False
            if self.team.warns:
                self._receive(None)
            raise

    def expect(self, agent: Agent[Any]) -> None:
        """Lets an agent act only if it has the run."""
        if self.refusal:
            raise self.refusal
        self._agent = agent
        if agent.name != self.progress.agent:
            with self.step():
                raise _unsigned(agent.name)
            self.progress.agent = agent.name
            self._receive(None)

    @property
    def awaits_ack(self) -> bool:
        return self._live and not self.progress.acknowledged

    def accept(self, items: list[Any]) -> None:
        """Acknowledges the handoff, given what the receiver's model is about to read."""
        progress = self.progress
        with self._lock:
            if progress.suspect:
                # An input filter may have removed it.
                with self.step():
                    read = progress.suspect if progress.on_server else items
                    check_text(read, f"what an agent wrote for {progress.agent!r}")
            with self.step():
                self._acknowledge(handoff_task(progress.turn, items))
            if self.awaits_ack:
                self._close("the task had changed", failed=True)
                progress.handoff = None

    def before_model(self, items: list[Any]) -> None:
        if self._input is None and self._agent.handoffs and not self._state:
            self._history = list(items)
        self._input, self._output, self.progress.turn, self.answered = list(items), [], {}, False

    def after_model(self, response: ModelResponse) -> None:
        if not self._agent.handoffs:
            return
        self._output = response.to_input_items()
        for item in filter(has_role_token, by_models(self._output)):
            if is_handoff(item, self._agent):
                # The handoff's callback reads these, whatever a filter leaves for the model.
                with self.step():
                    check_text(item, f"the arguments of {item['name']}")
            else:
                self.progress.suspect = json_copy(item)

    def note_tool_call(self, context: ToolContext[Any]) -> ToolCall:
        agent, handoff = self.progress.agent, self.progress.handoff
        call = ToolCall(agent, handoff, context.tool_arguments, get_current_span())
        self.tool_calls[context.tool_call_id] = call
        return call

    def hand_over(self, receiver: Agent[Any]) -> None:
        """Requests a handoff, and signs that as the sender's result."""
        with self._lock:
            if id(receiver) not in self._checked:
                with self.step():
                    self.team.check(receiver, self._checked)
            self._check_history()
            self._save_turn()
            to = handoff = None
            with self.step():
                if not self.progress.turn:
                    raise _unsigned(receiver.name)
                signer, task = self.team.roster[receiver.name], handoff_task(self.progress.turn, [])
                handoff = self._request(self._signer(), signer, task, self.progress.handoff)
                to = signer.name
            self._close({"handed_to": to, "interaction_id": handoff})
            self.progress.agent, self._output = receiver.name, []
            self._receive(handoff)

    def _check_history(self) -> None:
        written, self._history = by_models(self._history), []
        if not self.progress.suspect and (item := next(filter(has_role_token, written), None)):
            self.progress.suspect = json_copy(item)

    def _save_turn(self) -> None:
        if self._output:
            # A copy, which no input filter can change.
            self.progress.turn = json_copy({"input": self._input, "output": self._output})

    def check_answer(self, agent: str, answer: object) -> None:
        with self.step():
            texts = {str(answer), payload(answer, None).decode(errors="replace")}
            check_text(list(texts), f"the answer of {agent!r}")

    def end(self, output: object, error: BaseException | None) -> None:
        """Signs the answer or the failure. With neither the run has paused, and stays open."""
        with self._lock:
            # A step keeps its refusal, which is signed and raised below.
            with suppress(Error):
                self.open()
                if self.answered and self._call.tool and not error:
                    self.check_answer(self.progress.agent, output)
            if not self.answered:
                self._check_history()
            if any(is_handoff(item, self._agent) for item in self._output):
                self._save_turn()
            if failure := self.refusal or error:
                early = f"{_ENDED_FIRST}: {type(failure).__name__}"
                self._close(early if self.awaits_ack else failure_text(failure), failed=True)
            elif self.answered:
                self._close(_ENDED_FIRST if self.awaits_ack else output)
            if self._state:
                # The SDK moves the given state on, and a program may resume it again.
                self.progress.save_in(self._state)
        if self.refusal and self.refusal is not error and isinstance(error, Exception | None):
            raise self.refusal

    def _salt(self) -> str:
        """The outermost run's, as only that run's state reaches the program."""
        if outer := self._call.outer:
            return outer._salt()
        with _SALTING:
            self.progress.salt = self.progress.salt or secrets.token_hex(32)
        return self.progress.salt

    def _signer(self) -> _agent.Agent:
        return self.team.roster[self.progress.agent]

    def _request(
        self, sender: _agent.Agent, to: _agent.Agent, task: bytes, parent: str | None
    ) -> str:
        handoff = str(uuid.uuid4())
        self.team.keep(Hashed(handoff, "task", task))
        return sender.handoff_request(to.name, task, id=handoff, parent=parent).interaction_id

    def _receive(self, handoff: str | None) -> None:
        self.progress.handoff, self.progress.acknowledged = handoff, False
        self._live = handoff is not None

    def _acknowledge(self, task: bytes) -> None:
        assert self.progress.handoff, "only a requested handoff is acknowledged"
        self._signer().handoff_ack(self.progress.handoff, task)
        self.progress.acknowledged, self.progress.turn = True, {}

    def _close(self, output: object, *, failed: bool = False) -> None:
        """Signs the result. A task that was never taken on is declined, for this reason."""
        if not (self._live and (handoff := self.progress.handoff)):
            return
        self._live = False
        with self.step():
            if self.progress.acknowledged:
                self.team.keep(Hashed(handoff, "result", result := payload(output, self._salt)))
                try:
                    self._signer().handoff_result(handoff, result, failed=failed)
                except Refused:
                    if not self.team.warns:
                        cancel_onward(self._signer(), handoff)
                    raise
            else:
                self._signer().handoff_decline(handoff, str(output))


def _unsigned(agent: str) -> Refused:
    advice = 'If the run was paused before it was guarded, resume it with mode="warn"'
    return Refused(f"no signed handoff of this run leads to {agent!r}. {advice}", "unsigned")
