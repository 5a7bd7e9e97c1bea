"""The OpenAI Agents SDK's handoffs and agent tools as signed handoffs. Extra: `openai-agents`.

It works through the agents' hooks and sets no input filter, so filters, nested history and
server-side conversations behave as they did.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from types import TracebackType
from typing import Any, final

from agents import Agent, AgentHooks, FunctionTool, ModelResponse
from agents.tool_context import ToolContext

from . import _agent
from ._canonical import canonical
from ._errors import Error, Refused
from ._hashed import Hashed, Keep, discard
from ._home import Home
from ._records import failure_text
from ._threads import in_thread

__all__ = ["SignedRun"]

_FORMAT = "handseal-openai-agents-v1"
_RUN: ContextVar["SignedRun | None"] = ContextVar("handseal_run", default=None)


@final
class SignedRun:
    """A `with` or `async with` block around one run that starts at `agent`.

    Each agent is the handseal agent of its name, unless `agents` maps that to another. The last
    handoff's result, or the failure, is signed on exit. If the run paused for an approval, its
    handoffs stay open: keep `progress` with the `RunState`, and give it back as `resume`.
    """

    def __init__(
        self,
        agent: Agent[Any],
        home: Home,
        *,
        agents: Mapping[str, str] | None = None,
        keep: Keep = discard,
        resume: dict[str, Any] | None = None,
    ) -> None:
        self._home, self._names, self._keep = home, agents or {}, keep
        self.progress: dict[str, Any] = resume or {
            "format": _FORMAT,
            "agent": agent.name,
            "handoff": None,
            "acknowledged": False,
            "turn": {},
            "tools": {},
        }
        """Where the run stands, as JSON. It holds the conversation's text."""
        if self.progress.get("format") != _FORMAT:
            raise Refused(f"`resume` is not in the format {_FORMAT}", "malformed")
        self._input: list[Any] = []
        self._answer: list[object] = []
        self._refusal: Error | None = None
        _attach(agent, set())

    def __enter__(self) -> "SignedRun":
        self._outer = _RUN.set(self)
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _RUN.reset(self._outer)
        self._end(error)

    async def __aenter__(self) -> "SignedRun":
        return self.__enter__()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _RUN.reset(self._outer)
        await in_thread(self._end)(error)

    def _signer(self, name: str) -> _agent.Agent:
        return self._home.agent(self._names.get(name, name))

    def _request(self, to: str, task: bytes) -> str:
        sender, parent = self._signer(self.progress["agent"]), self.progress["handoff"]
        request = sender.handoff_request(self._signer(to).name, task, parent=parent)
        self._keep(Hashed(request.interaction_id, "task", task))
        return request.interaction_id

    def _hand_over(self, receiver: Agent[Any]) -> None:
        _attach(receiver, set())
        handoff = self._request(receiver.name, _task(self.progress["turn"], []))
        # The sender gets no `on_end`: handing on is its result.
        self._close({"handed_to": self._signer(receiver.name).name, "interaction_id": handoff})
        self.progress.update(agent=receiver.name, handoff=handoff, acknowledged=False)

    def _before_model(self, agent: Agent[Any], items: list[Any]) -> None:
        if agent.name != self.progress["agent"]:
            # Kept, since a tool that started this agent would turn it into text for the model.
            problem = f'no handoff of this run leads to "{agent.name}": give its run a SignedRun'
            self._refusal = Refused(problem, "unsigned")
        if self._refusal:
            raise self._refusal
        if self.progress["handoff"] and not self.progress["acknowledged"]:
            self._acknowledge(_task(self.progress["turn"], items))
        self._input, self._answer = list(items), []

    def _acknowledge(self, task: bytes) -> None:
        self._signer(self.progress["agent"]).handoff_ack(self.progress["handoff"], task)
        self.progress["acknowledged"] = True

    def _after_model(self, response: ModelResponse) -> None:
        # A copy, which no input filter can change.
        turn = {"input": self._input, "output": response.to_input_items()}
        self.progress["turn"] = json.loads(canonical(turn))

    def _close(self, output: object, *, failed: bool = False) -> None:
        if handoff := self.progress["handoff"]:
            result = output.encode() if isinstance(output, str) else canonical(output)
            self._keep(Hashed(handoff, "result", result))
            self._signer(self.progress["agent"]).handoff_result(handoff, result, failed=failed)
            self.progress["handoff"] = None

    def _end(self, error: BaseException | None) -> None:
        failure, handoff = error or self._refusal, self.progress["handoff"]
        if (failure or self._answer) and handoff and not self.progress["acknowledged"]:
            reason = type(failure).__name__ if failure else "the run ended first"
            self._signer(self.progress["agent"]).handoff_decline(handoff, reason)
        elif failure:
            self._close(failure_text(failure), failed=True)
        elif self._answer:
            self._close(self._answer[0])
        if failure and not error:
            raise failure

    def _for_tool(self, agent: Agent[Any], call: str, arguments: str) -> "SignedRun":
        """The run inside an agent tool: new, or as it stood when it paused."""
        paused = self.progress["tools"].pop(call, None)
        inner = SignedRun(agent, self._home, agents=self._names, keep=self._keep, resume=paused)
        if paused is None:
            inner.progress["handoff"] = self._request(agent.name, arguments.encode())
            inner._acknowledge(arguments.encode())
        return inner


def _task(turn: dict[str, Any], received: list[Any]) -> bytes:
    """The sender's last turn, with its calls' arguments as they stand in `received`, if they do."""
    calls = {item.get("call_id"): item["arguments"] for item in received if "arguments" in item}
    output = [
        item | {"arguments": calls[item["call_id"]]}
        if "arguments" in item and item.get("call_id") in calls.keys() - {None}
        else item
        for item in turn.get("output", [])
    ]
    return canonical({"format": _FORMAT, "input": turn.get("input"), "output": output})


def _attach(agent: Agent[Any], seen: set[int]) -> None:
    """Hooks each agent that `agent` can reach, once. Outside a `SignedRun` they do nothing."""
    if id(agent) in seen:
        return
    seen.add(id(agent))
    if not isinstance(agent.hooks, _Hooks):
        agent.hooks = _Hooks(agent.hooks or AgentHooks())
    for handoff in agent.handoffs:
        if isinstance(handoff, Agent):
            _attach(handoff, seen)
        elif handoff._agent_ref and isinstance(target := handoff._agent_ref(), Agent):
            _attach(target, seen)
    for tool in agent.tools:
        if isinstance(tool, FunctionTool) and isinstance(tool._agent_instance, Agent):
            # Further out, a failure has already been turned into ordinary text.
            invoker: Any = tool.on_invoke_tool
            if not hasattr(invoker, "_invoke_tool_impl"):
                raise TypeError(
                    f"{tool.name}: its on_invoke_tool was replaced, and cannot be signed"
                )
            if not isinstance(invoke := invoker._invoke_tool_impl, _AgentTool):
                invoker._invoke_tool_impl = _AgentTool(tool._agent_instance, invoke)
            _attach(tool._agent_instance, seen)


class _AgentTool:
    def __init__(
        self, agent: Agent[Any], invoke: Callable[[ToolContext[Any], str], Awaitable[Any]]
    ) -> None:
        self._agent, self._invoke = agent, invoke

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        if (run := _RUN.get()) is None:
            return await self._invoke(context, arguments)
        call = context.tool_call_id
        try:
            async with await asyncio.to_thread(
                run._for_tool, self._agent, call, arguments
            ) as inner:
                output = await self._invoke(context, arguments)
                if inner._answer:
                    inner._answer = [output]
                else:
                    run.progress["tools"][call] = inner.progress
        except Error as refusal:
            # The SDK would only tell the model, and carry on.
            run._refusal = refusal
            raise
        return output


class _Hooks(AgentHooks[Any]):
    """Signs and checks, and then calls the hooks that the agent had."""

    def __init__(self, inner: AgentHooks[Any]) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        """The program can still read its own hooks' attributes from `agent.hooks`."""
        return getattr(object.__getattribute__(self, "_inner"), name)

    async def on_handoff(self, context: Any, agent: Agent[Any], source: Agent[Any]) -> None:
        if run := _RUN.get():
            await asyncio.to_thread(run._hand_over, agent)
        await self._inner.on_handoff(context, agent, source)

    async def on_llm_start(
        self, context: Any, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        if run := _RUN.get():
            await asyncio.to_thread(run._before_model, agent, input_items)
        await self._inner.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        if (run := _RUN.get()) and agent.handoffs:
            await asyncio.to_thread(run._after_model, response)
        await self._inner.on_llm_end(context, agent, response)

    async def on_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        # Not signed yet: an output guardrail may still refuse it.
        if run := _RUN.get():
            run._answer = [output]
        await self._inner.on_end(context, agent, output)

    async def on_start(self, context: Any, agent: Agent[Any]) -> None:
        await self._inner.on_start(context, agent)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        await self._inner.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: object) -> None:
        await self._inner.on_tool_end(context, agent, tool, result)
