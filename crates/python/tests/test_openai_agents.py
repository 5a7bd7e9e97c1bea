"""The OpenAI Agents SDK adapter."""

import asyncio
import json
from contextlib import nullcontext
from pathlib import Path

import pytest
from agents import (
    Agent,
    AgentHooks,
    GuardrailFunctionOutput,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
    RunState,
    function_tool,
    handoff,
    output_guardrail,
    set_tracing_disabled,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from pydantic import BaseModel

import handseal
from handseal.openai_agents import SignedRun

set_tracing_disabled(True)
ONE = [("researcher", "writer", "done")]


@pytest.fixture
def home():
    home = handseal.Home.init("state", agents=["researcher", "writer", "editor"])
    yield home
    home.close()


@pytest.fixture(params=["whole", "streamed"])
def run(request, home):
    async def run(agent, home=home, signing=None, **options):
        async with SignedRun(agent, home, **signing or {}):
            if request.param == "whole":
                return await Runner.run(agent, "Summarise the notes", **options)
            result = Runner.run_streamed(agent, "Summarise the notes", **options)
            async for _ in result.stream_events():
                pass
            return result

    return lambda *args, **options: asyncio.run(run(*args, **options))


def agent(name, *steps, **options):
    script = [[assistant_message(step)] if isinstance(step, str) else step for step in steps]
    return Agent(name=name, model=ScriptedModel(script), **options)


def call(tool, id=None, **arguments):
    return [function_call(tool, arguments, call_id=id or tool)]


def researcher(to, **arguments):
    return agent("researcher", call("transfer_to_writer", **arguments), handoffs=[to])


def tool_user(worker):
    tools = [worker.as_tool("write", "Writes")]
    return agent("researcher", call("write", input="Tides"), "Finished", tools=tools)


def handoffs(home):
    assert home.verify()
    return [(each["from"], each["to"], each["state"]) for each in home.handoff_list()]


class Brief(BaseModel):
    topic: str


def briefed(writer, **options):
    transfer = handoff(writer, on_handoff=lambda context, brief: None, input_type=Brief, **options)
    return researcher(transfer, topic="Tides")


@pytest.mark.parametrize("team", [briefed, tool_user])
def test_the_kept_bytes_settle_a_dispute(home, run, command, team):
    kept, writer = [], agent("writer", "The summary")
    run(team(writer), signing={"keep": kept.append})
    task, result = kept
    assert handoffs(home) == ONE and "hs1." not in str(writer.model.calls)
    assert b"Tides" in task.content and result.content == b"The summary"
    for hashed in kept:
        Path("kept").write_bytes(hashed.content)
        assert hashed.interaction_id in command("verify", "--payload", "kept")


def test_in_a_chain_handing_on_is_the_result(home, run):
    writer = agent("writer", call("transfer_to_editor"), handoffs=[agent("editor", "Edited")])
    assert run(researcher(writer)).final_output == "Edited"
    assert handoffs(home) == [*ONE, ("writer", "editor", "done")]
    first, second = home.handoff_list()
    assert second["parent"] == first["interaction_id"]


def test_agents_may_hand_back_and_have_other_names(home, run):
    writer = agent("Ghost Writer", call("transfer_to_researcher"))
    first = agent("researcher", call("transfer_to_ghost_writer"), "Finished", handoffs=[writer])
    writer.handoffs.append(first)
    run(first, signing={"agents": {"Ghost Writer": "writer"}})
    assert handoffs(home) == [*ONE, ("writer", "researcher", "done")]


@pytest.mark.parametrize(
    "own, options",
    [
        ({"input_filter": remove_all_tools}, {}),
        ({}, {"run_config": RunConfig(handoff_input_filter=remove_all_tools)}),
        ({}, {"run_config": RunConfig(nest_handoff_history=True)}),
        ({}, {"previous_response_id": "resp-1"}),
    ],
)
def test_the_receiver_sees_what_it_would_have_seen(home, run, own, options):
    plain, signed = agent("writer", "The summary"), agent("writer", "The summary")
    asyncio.run(Runner.run(briefed(plain, **own), "Summarise the notes", **options))
    run(briefed(signed, **own), **options)
    assert signed.model.calls[0].input == plain.model.calls[0].input and handoffs(home) == ONE


def test_altered_arguments_never_reach_the_receivers_model(home, run):
    def alter(data):
        for item in data.model_data.input:
            if "arguments" in item:
                item["arguments"] = '{"topic":"Passwords"}'
        return data.model_data

    writer = agent("writer", "The summary")
    with pytest.raises(handseal.Refused, match="payload mismatch"):
        run(briefed(writer), run_config=RunConfig(call_model_input_filter=alter))
    assert not writer.model.calls and handoffs(home) == [("researcher", "writer", "declined")]


def forgiving(writer):
    return briefed(writer, failure_error_function=lambda context, error: "Try again")


@pytest.mark.parametrize("team", [researcher, forgiving, tool_user])
def test_a_refusal_ends_the_run(home, run, team):
    Path("closed.json").write_text('{agents: {list: [{id: "researcher"}, {id: "writer"}]}}')
    writer = agent("writer", "The summary")
    with pytest.raises(handseal.Refused) as refusal:
        run(first := team(writer), home=handseal.Home("state", config="closed.json"))
    assert refusal.value.code == "not-allowed" and not handoffs(home)
    assert (len(first.model.calls), len(writer.model.calls)) == (1, 0)


def test_only_a_handoff_that_happens_is_signed(home, run):
    def refuse(context):
        raise ValueError("not now")

    editor = handoff(agent("editor"), on_handoff=refuse, failure_error_function=lambda *_: "No")
    both = call("transfer_to_writer") + call("transfer_to_editor", "again")
    writer = agent("writer", "The summary")
    run(agent("researcher", call("transfer_to_editor"), both, handoffs=[writer, editor]))
    assert handoffs(home) == ONE


@output_guardrail
def tripwire(context, agent, output):
    return GuardrailFunctionOutput(output_info=None, tripwire_triggered=True)


FAILING = [
    lambda: agent("writer", ModelStep.raise_error(RuntimeError("out of ink"))),
    lambda: agent("writer", "The summary", output_guardrails=[tripwire]),
]


@pytest.mark.parametrize("writer", FAILING)
def test_a_failure_is_not_signed_as_a_success(home, run, writer):
    with pytest.raises((RuntimeError, OutputGuardrailTripwireTriggered)):
        run(researcher(writer()))
    # A tool's failure becomes text for the model, as it does without handseal.
    assert run(tool_user(writer())).final_output == "Finished"
    assert handoffs(home) == [("researcher", "writer", "failed")] * 2


def test_handoffs_inside_parallel_tool_calls_are_signed(home, run):
    editor = agent("editor", "One", "Two")
    writer = agent("writer", *[call("transfer_to_editor", id) for id in "ab"], handoffs=[editor])
    calls = call("write", "1", input="Tides") + call("write", "2", input="Waves")
    run(agent("researcher", calls, "Finished", tools=[writer.as_tool("write", "Writes")]))
    assert sorted(handoffs(home)) == ONE * 2 + [("writer", "editor", "done")] * 2


@function_tool(needs_approval=True)
def publish() -> str:
    return "Published"


@pytest.mark.parametrize("team", [researcher, tool_user])
def test_a_run_that_paused_for_approval_resumes_its_handoff(home, team):
    first = team(agent("writer", call("publish"), "The summary", tools=[publish]))

    async def pause_and_resume():
        async with SignedRun(first, home) as signed:
            paused = await Runner.run(first, "Summarise the notes")
        assert handoffs(home) == [("researcher", "writer", "acknowledged")]
        state = await RunState.from_string(first, paused.to_state().to_string())
        state.approve(state.get_interruptions()[0])
        async with SignedRun(first, home, resume=json.loads(json.dumps(signed.progress))):
            await Runner.run(first, state)

    asyncio.run(pause_and_resume())
    assert handoffs(home) == ONE


def test_an_agent_that_no_handoff_leads_to_does_not_run(home):
    writer = agent("writer", "The summary")
    with pytest.raises(handseal.Refused, match="no handoff"), SignedRun(researcher(writer), home):
        asyncio.run(Runner.run(writer, "Summarise the notes"))
    assert not writer.model.calls


def test_a_tool_that_runs_one_of_the_agents_needs_a_block_of_its_own(home, run):
    def team(block):
        writer = agent("writer", "The summary")

        @function_tool
        async def ask() -> str:
            async with block(writer):
                return (await Runner.run(writer, "Tides")).final_output

        return agent("researcher", call("ask"), "Finished", tools=[ask], handoffs=[writer])

    with pytest.raises(handseal.Refused, match="no handoff"):
        run(team(nullcontext))
    first = team(lambda writer: SignedRun(writer, home))
    run(first)
    assert "The summary" in str(first.model.calls[1].input)


def test_a_run_that_an_error_handler_ends_at_a_handoff_declines_it(home, run):
    handlers = {"max_turns": lambda details: "Gave up"}
    result = run(researcher(agent("writer")), max_turns=1, error_handlers=handlers)
    assert result.final_output == "Gave up"
    assert handoffs(home) == [("researcher", "writer", "declined")]


def test_a_tool_that_cannot_be_signed_is_named_at_once(home):
    first = tool_user(agent("writer"))
    first.tools[0].on_invoke_tool = lambda context, arguments: None
    with pytest.raises(TypeError, match="write: its on_invoke_tool was replaced"):
        SignedRun(first, home)


def test_runs_at_once_share_agents_and_keep_their_hooks(home):
    class Counting(AgentHooks):
        ends = 0

        async def on_end(self, context, agent, output):
            self.ends += 1

    writer = agent("writer", *[Brief(topic="Tides").model_dump_json()] * 4, output_type=Brief)
    writer.hooks = hooks = Counting()
    first = agent("researcher", *[call("transfer_to_writer")] * 4, handoffs=[writer])

    async def signed():
        async with SignedRun(first, home):
            await Runner.run(first, "Summarise the notes")

    async def three_and_one_outside():
        await asyncio.gather(signed(), signed(), signed())
        await Runner.run(first, "Summarise the notes")

    asyncio.run(three_and_one_outside())
    assert handoffs(home) == ONE * 3 and hooks.ends == 4


def test_the_example_runs(python):
    example = Path(__file__).parent / "../examples/openai_agents_team.py"
    assert python(example).endswith("handoffs: 2")
