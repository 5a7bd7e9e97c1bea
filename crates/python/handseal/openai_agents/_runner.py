"""The two ways to guard a run: a runner, and a block around a call of the SDK's own."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, TypeAlias, TypeVar, final

from agents import Agent, Runner, RunResult, RunResultStreaming, RunState, TResponseInputItem

from .._adapter import Mode
from .._errors import Refused
from .._hashed import Keep, discard
from .._home import Home
from ._intercept import Scope, unguarded_stream
from ._progress import Progress
from ._team import Team

Context = TypeVar("Context")
Input: TypeAlias = str | list[TResponseInputItem] | RunState[Context]


@final
class SignedRunner:
    """The SDK's `Runner`, with each transfer between agents checked and signed.

    Each agent signs as the handseal agent of its name ("Triage Agent" as `triage-agent`), unless
    `agents` maps that name to another. One runner serves any number of runs at once. A paused
    run's `RunState` carries all that is needed to go on with its handoffs.
    """

    def __init__(
        self,
        home: Home,
        *,
        agents: Mapping[str, str] | None = None,
        keep: Keep = discard,
        mode: Mode = "enforce",
    ) -> None:
        self._team = Team(home, agents, keep, mode)

    async def run(
        self, starting_agent: Agent[Context], input: Input[Context], **options: Any
    ) -> RunResult:
        """As `Runner.run`. A failed check raises `Refused`."""
        with Scope(self._team, starting_agent).entered():
            return await Runner.run(starting_agent, input, **options)

    def run_sync(
        self, starting_agent: Agent[Context], input: Input[Context], **options: Any
    ) -> RunResult:
        """As `Runner.run_sync`. A failed check raises `Refused`."""
        with Scope(self._team, starting_agent).entered():
            return Runner.run_sync(starting_agent, input, **options)

    def run_streamed(
        self, starting_agent: Agent[Context], input: Input[Context], *more: Any, **options: Any
    ) -> RunResultStreaming:
        """As `Runner.run_streamed`. A wrong set-up or resume raises here, the rest in the reader."""
        with Scope(self._team, starting_agent).entered():
            return Runner.run_streamed(starting_agent, input, *more, **options)


@final
class SignedRun:
    """A `with` or `async with` block that guards the call of `Runner` on `agent` inside it.

    It takes `SignedRunner`'s options. `resume` is an earlier block's `progress`, which is used if
    the `RunState` does not carry its own.
    """

    def __init__(
        self,
        agent: Agent[Any],
        home: Home,
        *,
        agents: Mapping[str, str] | None = None,
        keep: Keep = discard,
        resume: dict[str, Any] | None = None,
        mode: Mode = "enforce",
    ) -> None:
        self._scope = Scope(Team(home, agents, keep, mode), agent, resume)
        self._entered = ExitStack()

    @property
    def progress(self) -> dict[str, Any]:
        """Where the run stands, as JSON. It may hold the conversation's text."""
        scope = self._scope
        if scope.run:
            return scope.run.progress.to_json()
        return scope.resume or Progress(scope.agent.name).to_json()

    def __enter__(self) -> "SignedRun":
        stream = unguarded_stream()
        if stream and stream.current_agent is self._scope.agent:
            try:
                self._refuse("a stream of this agent was started before its block")
            except Refused:
                stream.cancel()
                raise
        self._entered.enter_context(self._scope.entered())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._entered.close()
        if not error and not self._scope.run:
            self._refuse("no run was started inside this block, so it guarded nothing")

    async def __aenter__(self) -> "SignedRun":
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def _refuse(self, problem: str) -> None:
        with self._scope.team.step(self._scope.agent.name):
            raise Refused(f"{problem}. A SignedRunner needs no block", "unsigned")
