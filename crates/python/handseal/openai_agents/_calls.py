"""What led to a call of `Runner`: a tool of another run, or the program itself."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agents import Agent, RunState, get_current_span
from agents.tool_context import ToolContext

from ._team import tool_agent

if TYPE_CHECKING:
    from ._run import Run


@dataclass
class ToolCall:
    """A model's call of a tool, which may go on to run an agent."""

    agent: str
    handoff: str | None
    """The handoff that the agent was working on."""
    arguments: str
    span: object
    running: bool = True


@dataclass(frozen=True)
class RunnerCall:
    agent: Agent[Any]
    input: str | list[Any] | RunState[Any]
    resume: dict[str, Any] | None
    """The progress, for a state that carries none."""
    outer: "Run | None" = None
    """The run whose tool, guardrail or callback made the call."""
    tool: ToolCall | None = None
    as_tool: bool = False
    """Whether `Agent.as_tool` made that tool."""

    @classmethod
    def inside(
        cls, outer: "Run", agent: Agent[Any], input: Any, resume: Any, context: object
    ) -> "RunnerCall":
        if isinstance(context, ToolContext) and _is_agent_tool(context, agent):
            resume = outer.progress.tools.pop(context.tool_call_id, None)
            return cls(agent, input, resume, outer, outer.note_tool_call(context), as_tool=True)
        return cls(agent, input, resume, outer, _calling_tool(list(outer.tool_calls.values())))


def _is_agent_tool(context: ToolContext[Any], agent: Agent[Any]) -> bool:
    tools = context.agent.tools if context.agent else []
    return any(tool_agent(tool) is agent and tool.name == context.tool_name for tool in tools)


def _calling_tool(calls: list[ToolCall]) -> ToolCall | None:
    # Spans nest even when tracing is disabled, and a task that outlives its tool keeps the span.
    span = get_current_span()
    kind = span.span_data.type if span else None
    if kind == "guardrail":
        return None
    own = [call for call in calls if kind == "function" and call.span is span]
    # A tool may have opened a span of its own. Tools that run at once have the same agent.
    return next(iter(own or [call for call in calls if call.running]), None)
