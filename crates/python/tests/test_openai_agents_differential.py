"""Programs in the usual styles of the OpenAI Agents SDK look the same plain and guarded."""

import asyncio
import dataclasses
import logging
from types import SimpleNamespace

import openai_agents_support as support
import pytest
from agents import (
    Agent,
    AgentHooks,
    AgentsException,
    GuardrailFunctionOutput,
    RunConfig,
    RunHooks,
    Runner,
    RunState,
    SQLiteSession,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    trace,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.testing import ModelStep
from openai_agents_support import Brief, agent, call, handoffs, publish, say
from pydantic import BaseModel

from handseal.openai_agents import SignedRun, SignedRunner

home = support.home
PROGRAMS = []
# The adapter's own entry in a state, and an id that the SDK draws at random.
UNEQUAL = {"handseal:progress", "input_id"}


def program(signed):
    """Registers a program, with the number of handoffs that it makes."""

    def register(function):
        PROGRAMS.append(pytest.param(function, signed, id=function.__name__))
        return function

    return register


def view(value):
    """A value as plain data, without what differs between any two runs."""
    if isinstance(value, Agent):
        return value.name
    if isinstance(value, BaseException):
        return [type(value).__name__, str(value), view(getattr(value, "run_data", None))]
    if isinstance(value, BaseModel):
        return value.model_dump()
    if dataclasses.is_dataclass(value):
        names = [each.name for each in dataclasses.fields(value) if not each.name.startswith("_")]
        return [type(value).__name__, view({name: getattr(value, name) for name in names})]
    if isinstance(value, dict):
        return {key: view(each) for key, each in value.items() if key not in UNEQUAL}
    if isinstance(value, list | tuple):
        return [view(each) for each in value]
    if isinstance(value, asyncio.Task):
        return [value.done(), value.cancelled()]
    return value if isinstance(value, str | int | float | None) else callable(value)


def recording(base, calls):
    def method(name):
        async def record(self, context, *args, **named):
            seen = [getattr(each, "name", None) or view(each) for each in (*args, *named.values())]
            calls.append([base.__name__, name, view(context.context), list(named), seen])

        return record

    methods = {name: method(name) for name in dir(base()) if name.startswith("on_")}
    return type("Recording", (type(base()),), methods)()


class App:
    """Runs a program's calls in one way, and notes all that comes back."""

    def __init__(self, runner, style):
        self.runner, self.style = runner, style
        self.seen, self.hook_calls, self.agents = [], [], []

    def agent(self, name, *steps, hooks=True, **options):
        hooks = recording(AgentHooks, self.hook_calls) if hooks else None
        self.agents.append(made := agent(name, *steps, hooks=hooks, **options))
        return made

    async def run(self, first, input="Summarise the notes", on_event=None, **options):
        options.setdefault("hooks", recording(RunHooks, self.hook_calls))
        before = self._definitions()
        try:
            if self.style == "sync":
                result = await asyncio.to_thread(self._run_sync, first, input, options)
            elif self.style == "async":
                result = await self.runner.run(first, input, **options)
            else:
                result = self.runner.run_streamed(first, input, **options)
                async for event in result.stream_events():
                    self.seen.append(view(event))
                    if on_event:
                        on_event(result, event)
        except (AgentsException, RuntimeError, TypeError) as error:
            self.seen.append(view(error))
            return None
        finally:
            assert self._definitions() == before
        self.seen += [type(result), view(result), str(result), view(result.to_input_list())]
        self.seen += [result.last_agent.name, view(result.to_state().to_json())]
        return result

    def _run_sync(self, first, input, options):
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        try:
            return self.runner.run_sync(first, input, **options)
        finally:
            loop.close()

    def _definitions(self):
        tools = [tool.on_invoke_tool for each in self.agents for tool in each.tools]
        fields = [getattr(each, f.name) for each in self.agents for f in dataclasses.fields(each)]
        return [id(value) for value in fields + tools]

    def model_calls(self):
        def shown(call):
            offered = [each.name for each in call.tools], [each.tool_name for each in call.handoffs]
            return view(dataclasses.replace(call, tools=offered, handoffs=[]))

        return [[shown(call) for call in each.model.calls] for each in self.agents]


@function_tool
def search(query: str) -> str:
    return f"\x1b[1mResults\x1b[0m for {query} \ud83d"


def desk(app, *steps, **options):
    writer = app.agent("Writer", *steps or ["The summary"], tools=[search, publish], **options)
    return app.agent(
        "Triage Agent", say("One moment") + call("transfer_to_writer"), handoffs=[writer]
    )


@program(1)
async def triage(app):
    await app.run(desk(app, call("search", query="tides"), "The summary"), context={"user": 7})


@program(3)
async def swarm(app):
    writer = app.agent(
        "Writer", call("transfer_to_editor", "1"), "Draft two", call("transfer_to_editor", "3")
    )
    editor = app.agent("Editor", call("transfer_to_writer", "2"), "Approved", handoffs=[writer])
    writer.handoffs.append(editor)
    result = await app.run(writer)
    await app.run(result.last_agent, [*result.to_input_list(), {"role": "user", "content": "More"}])


@program(3)
async def supervisor_with_agents_as_tools(app):
    async def shout(result):
        return result.final_output.upper()

    events = []
    tools = [
        app.agent("Researcher", "Facts").as_tool("research", "", custom_output_extractor=shout),
        app.agent("Writer", "Draft").as_tool("write", "", parameters=Brief),
        app.agent("Editor", "Edited").as_tool("edit", "", on_stream=events.append),
    ]
    steps = (
        call("research", input="Tides"),
        call("write", topic="Tides"),
        call("edit", input="Draft"),
    )
    await app.run(
        app.agent("Triage Agent", *steps, call("write", "bad", no=1), "Done", tools=tools)
    )
    app.seen.append(view(events))


@program(2)
async def runner_inside_tools(app):
    writer, editor = app.agent("Writer", "Draft"), app.agent("Editor", "Edited")

    @function_tool
    async def write(topic: str) -> str:
        with trace("Writing"):
            return (await Runner.run(writer, [{"role": "user", "content": topic}])).final_output

    @function_tool
    async def edit(text: str) -> str:
        return (await support.drained(Runner.run_streamed(editor, text))).final_output

    steps = call("write", topic="Tides"), call("edit", text="Draft"), "Done"
    await app.run(app.agent("Researcher", *steps, tools=[write, edit]))


@program(5)
async def parallel_runs_and_tools(app):
    # Each branch has its own record, as nothing orders one against another.
    branches = [App(app.runner, app.style) for _ in range(3)]
    await asyncio.gather(*(each.run(desk(each)) for each in branches))
    app.seen += [[each.seen, each.hook_calls, each.model_calls()] for each in branches]
    tools = [app.agent(name, name, hooks=False).as_tool(name, "") for name in ("Writer", "Editor")]
    both = call("Writer", input="One") + call("Editor", input="Two")
    await app.run(app.agent("Researcher", both, "Done", tools=tools, hooks=False), hooks=None)


@program(5)
async def input_filters_and_server_history(app):
    def last_only(data):
        data.model_data.input = data.model_data.input[-2:]
        return data.model_data

    for options in [
        {"run_config": RunConfig(handoff_input_filter=remove_all_tools)},
        {"run_config": RunConfig(nest_handoff_history=True)},
        {"run_config": RunConfig(call_model_input_filter=last_only)},
        {"previous_response_id": "resp-1"},
    ]:
        await app.run(desk(app), **options)
    transfer = handoff(
        app.agent("Writer", "The summary"),
        on_handoff=lambda context, brief: app.seen.append(brief),
        input_type=Brief,
        input_filter=remove_all_tools,
    )
    await app.run(
        app.agent("Researcher", call("transfer_to_writer", topic="Tides"), handoffs=[transfer])
    )


@program(2)
async def guardrails(app):
    judge = app.agent("Homework check", "no", "yes", "yes")

    async def check(context, agent, value):
        verdict = (await Runner.run(judge, value, context=context.context)).final_output
        return GuardrailFunctionOutput(output_info=verdict, tripwire_triggered=verdict == "yes")

    for _ in range(2):
        await app.run(
            desk(app).clone(input_guardrails=[input_guardrail(check, run_in_parallel=False)])
        )
    await app.run(desk(app, output_guardrails=[output_guardrail(check)]))


@program(2)
async def sessions(app):
    session = SQLiteSession("one")
    await app.run(desk(app), session=session)
    await session.pop_item()
    again = desk(app)
    again.model = agent("", call("transfer_to_writer", "again")).model
    await app.run(again, "Shorter, please", session=session)
    app.seen.append(await session.get_items())
    session.close()


@program(1)
async def structured_output(app):
    result = await app.run(desk(app, '{"topic":"Tides"}', output_type=Brief))
    assert result.final_output == Brief(topic="Tides")


@program(4)
async def errors(app):
    await app.run(desk(app, ModelStep.raise_error(RuntimeError("out of ink"))))
    await app.run(desk(app, call("missing")))
    await app.run(desk(app), max_turns=1)
    await app.run(desk(app), max_turns=1, error_handlers={"max_turns": lambda details: "Gave up"})
    await app.run(desk(app), hooks=AgentHooks())


@program(2)
async def approvals(app):
    writer = app.agent("Writer", call("publish"), "Not published", tools=[publish])
    boss = app.agent(
        "Researcher", call("write", input="Tides"), "Done", tools=[writer.as_tool("write", "")]
    )
    for first, decide in [
        (desk(app, call("publish"), "Published"), RunState.approve),
        (boss, RunState.reject),
    ]:
        state = await RunState.from_string(first, (await app.run(first)).to_state().to_string())
        decide(state, state.get_interruptions()[0])
        assert (await app.run(first, state)).final_output


@program(1)
async def a_person_edits_the_state(app):
    first = desk(app, call("publish"), "Published")
    saved = (await app.run(first, context={"tone": "dry"})).to_state().to_json()
    saved["original_input"] = "Summarise the minutes"
    state = await RunState.from_json(first, saved, context_override={"tone": "warm"})
    state.approve(state.get_interruptions()[0])
    state.add_input("Keep it short")
    assert (await app.run(first, state)).final_output


@program(0)
async def a_stream_is_cancelled_at_once(app):
    if app.style == "streamed":
        stream = app.runner.run_streamed(desk(app), "Go")
        stream.cancel()
        app.seen.append([view(event) async for event in stream.stream_events()])
    await app.run(app.agent("Editor", "Done"))


@program(1)
async def a_reader_stops_the_stream(app):
    async def slowly(call):
        if app.style == "streamed":
            await asyncio.Event().wait()
        return say("The summary")

    def stop(stream, event):
        if event.type == "agent_updated_stream_event" and event.new_agent.name == "Writer":
            asyncio.get_running_loop().call_soon(cancel_in_model_call, stream)

    def cancel_in_model_call(stream):
        if app.agents[0].model.calls:
            stream.cancel()
        else:
            asyncio.get_running_loop().call_later(0.001, cancel_in_model_call, stream)

    await app.run(desk(app, ModelStep.respond(slowly)), on_event=stop)


def in_blocks(home):
    async def run(first, input, **options):
        async with SignedRun(first, home):
            return await Runner.run(first, input, **options)

    return SimpleNamespace(run=run)


@pytest.mark.parametrize(
    "guard, style",
    [
        (SignedRunner, "async"),
        (SignedRunner, "sync"),
        (SignedRunner, "streamed"),
        (in_blocks, "async"),
    ],
)
@pytest.mark.parametrize("program, signed", PROGRAMS)
def test_a_program_sees_no_difference(home, caplog, program, signed, guard, style):
    def observe(runner):
        caplog.clear()
        asyncio.run(program(app := App(runner, style)))
        logged = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
        return app.seen, app.hook_calls, app.model_calls(), logged

    for plain, guarded in zip(observe(Runner), observe(guard(home)), strict=True):
        assert guarded == plain
    states = [state for _, _, state in handoffs(home)]
    assert len(states) == signed and not {"requested", "acknowledged"} & set(states)
