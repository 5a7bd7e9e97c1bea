"""The run hooks that report each step to a `Run`."""

from typing import Any

from agents import Agent, ModelResponse, RunHooks
from agents.tool_context import ToolContext

from .._threads import in_thread
from ._run import Run
from ._team import tool_agent


class Hooks(RunHooks[Any]):
    """Calls the program's hooks first, so that they keep their order among the agents' own."""

    def __init__(self, run: Run, inner: RunHooks[Any] | None) -> None:
        self._run, self._inner = run, RunHooks[Any]() if inner is None else inner

    async def _admit(self, agent: Agent[Any]) -> Run:
        # `run_streamed` waits for the disk only on a resume. Otherwise a stream's first hook does.
        if not self._run.opened:
            await in_thread(self._run.open)()
        self._run.expect(agent)
        return self._run

    async def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        await self._inner.on_agent_start(context, agent)
        await self._admit(agent)

    async def on_llm_start(
        self, context: Any, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        await self._inner.on_llm_start(context, agent, system_prompt, input_items)
        run = await self._admit(agent)
        if run.awaits_ack:
            await in_thread(run.accept)(input_items)
        run.before_model(input_items)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        await self._inner.on_llm_end(context, agent, response)
        (await self._admit(agent)).after_model(response)

    async def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        await self._inner.on_handoff(context=context, from_agent=from_agent, to_agent=to_agent)
        run = await self._admit(from_agent)
        await in_thread(run.hand_over)(to_agent)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        await self._inner.on_tool_start(context, agent, tool)
        run = await self._admit(agent)
        if run.works_on_handoff:
            await in_thread(run.check_open)()
        if isinstance(context, ToolContext):
            run.note_tool_call(context)

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: Any) -> None:
        await self._inner.on_tool_end(context, agent, tool, result)
        run = await self._admit(agent)
        if isinstance(context, ToolContext) and (call := run.tool_calls.get(context.tool_call_id)):
            call.running = False
        if worker := tool_agent(tool):
            # An output extractor may pass on more of the inner run than its final output.
            run.check_answer(worker.name, result)

    async def on_agent_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        await self._inner.on_agent_end(context, agent, output)
        # Not signed yet: an output guardrail may still refuse it.
        (await self._admit(agent)).answered = True
