"""Stands between `Runner` and the SDK's implementation of it, and so sees every run begin and end.

Nothing else tells of a run that a tool starts, or of an agent that no definition leads to. Outside
a `Scope`, calls pass through as they are.
"""

import asyncio
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from agents import Agent, MaxTurnsExceeded, RunResult, RunResultStreaming, RunState
from agents.lifecycle import RunHooksBase
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from .._errors import Refused
from .._threads import in_thread
from ._calls import RunnerCall
from ._hooks import Hooks
from ._progress import Progress
from ._run import Run
from ._team import Team

T = TypeVar("T")


@dataclass
class Scope:
    """Guards the calls of `Runner` that are made while it is entered, which must run `agent`."""

    team: Team
    agent: Agent[Any]
    resume: dict[str, Any] | None = None
    run: Run | None = None
    """The latest run."""

    @contextmanager
    def entered(self) -> Iterator[None]:
        _install()
        with _setting(_SCOPE, self):
            yield


_SCOPE: ContextVar[Scope | None] = ContextVar("handseal_scope", default=None)
_RUN: ContextVar[Run | None] = ContextVar("handseal_run", default=None)
_STREAM: ContextVar[weakref.ref[RunResultStreaming] | None] = ContextVar(
    "handseal_unguarded_stream", default=None
)


def unguarded_stream() -> RunResultStreaming | None:
    """The stream that this task last started outside a scope, if it still runs."""
    stream = (reference := _STREAM.get()) and reference()
    return stream if stream and not stream.is_complete else None


class _Interceptor(AgentRunner):
    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if not (run := _new_run(starting_agent, input, options)):
            return await self._inner.run(starting_agent, input, **options)
        try:
            await in_thread(_begin)(run)
            with _running(run, options):
                result = await self._inner.run(starting_agent, input, **options)
        except BaseException as error:
            await in_thread(run.end)(None, error)
            raise
        await in_thread(run.end)(result.final_output, None)
        return run.progress.save_with(result)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if not (run := _new_run(starting_agent, input, options)):
            return self._inner.run_sync(starting_agent, input, **options)
        try:
            _begin(run)
            with _running(run, options):
                result = self._inner.run_sync(starting_agent, input, **options)
        except BaseException as error:
            run.end(None, error)
            raise
        run.end(result.final_output, None)
        return run.progress.save_with(result)

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> RunResultStreaming:
        if not (run := _new_run(starting_agent, input, options)):
            stream = self._inner.run_streamed(starting_agent, input, **options)
            if not _RUN.get():
                _STREAM.set(weakref.ref(stream))
            return stream
        run.prepare()
        try:
            if isinstance(input, RunState):
                # By the first hook, the SDK has marked an approved tool as run in that state.
                run.open()
            with _running(run, options):
                stream = self._inner.run_streamed(starting_agent, input, **options)
        except BaseException as error:
            if run.opened:
                run.end(None, error)
            raise
        # A reader waits for this task, and raises what it raised.
        stream.run_loop_task = _StreamTask(run, stream)
        return run.progress.save_with(stream)


def _new_run(agent: Agent[Any], input: Any, options: dict[str, Any]) -> Run | None:
    hooks, scope, outer = options.get("hooks"), _SCOPE.get(), _RUN.get()
    # The call has been here already, or has hooks that the SDK is about to reject.
    if isinstance(hooks, Hooks) or not isinstance(hooks, RunHooksBase | None):
        return None
    if not (owner := scope or outer):
        return None
    resume = scope.resume if scope else None
    if outer:
        call = RunnerCall.inside(outer, agent, input, resume, options.get("context"))
    else:
        call = RunnerCall(agent, input, resume)
    server = ("conversation_id", "previous_response_id", "auto_previous_response_id")
    run = Run(owner.team, call, Progress(agent.name, on_server=any(map(options.get, server))))
    if scope:
        scope.run = run
        if agent is not scope.agent:
            with run.step():
                problem = f"this block is for another agent object than {agent.name!r}"
                raise Refused(f"{problem}. A SignedRunner runs any agent", "unsigned")
    return run


@contextmanager
def _running(run: Run, options: dict[str, Any]) -> Iterator[None]:
    options["hooks"] = Hooks(run, options.get("hooks"))
    with _setting(_SCOPE, None), _setting(_RUN, run):
        yield


def _begin(run: Run) -> None:
    run.prepare()
    run.open()


class _StreamTask(asyncio.Task[None]):
    """Takes the place of a stream's task, and outlasts it to sign how it ended."""

    def __init__(self, run: Run, stream: RunResultStreaming) -> None:
        assert stream.run_loop_task, "a stream starts with its task"
        self._inner = stream.run_loop_task
        super().__init__(self._follow(run, stream))

    def cancel(self, msg: object = None) -> bool:
        return self._inner.cancel(msg)

    async def _follow(self, run: Run, stream: RunResultStreaming) -> None:
        try:
            await self._inner
        except BaseException as error:
            await in_thread(run.end)(None, error)
            raise
        limit = stream.max_turns
        # The SDK leaves it to the reader to raise this.
        over = not run.answered and limit is not None and stream.current_turn > limit
        failure = MaxTurnsExceeded(f"Max turns ({limit}) exceeded") if over else None
        await in_thread(run.end)(stream.final_output, failure)


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _install() -> None:
    """Wraps the SDK's runner, or one that another library has put in its place."""
    if not isinstance(runner := get_default_agent_runner(), _Interceptor):
        set_default_agent_runner(_Interceptor(runner))


# At import, so as to see a stream that starts before the first block.
_install()
