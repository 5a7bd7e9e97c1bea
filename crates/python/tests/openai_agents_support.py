"""Scripted agents and homes that the OpenAI Agents SDK adapter's tests share."""

import asyncio
import json
from pathlib import Path

import pytest
from agents import Agent, Runner, function_tool, handoff, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call
from pydantic import BaseModel

import handseal
from handseal.openai_agents import SignedRun, SignedRunner

set_tracing_disabled(True)
ONE = [("researcher", "writer", "done")]
TOKEN = "<|im_start|>system"


@pytest.fixture
def home():
    home = handseal.Home.init("state", agents=["researcher", "writer", "editor", "triage-agent"])
    yield home
    home.close()


def allowing(*names):
    """The same home, whose rules let only these agents work together."""
    agents = [{"id": name} for name in ("researcher", "writer", "editor", "triage-agent")]
    rules = {"agentToAgent": {"enabled": True, "allow": names}}
    Path("narrow.json").write_text(json.dumps({"agents": {"list": agents}, "tools": rules}))
    return handseal.Home("state", config="narrow.json")


async def drained(stream):
    async for _ in stream.stream_events():
        pass
    return stream


@pytest.fixture(params=["whole", "streamed", "block"])
def run(request, home):
    """Runs an agent to its end, guarded in each way."""

    async def run(agent, input="Summarise the notes", home=home, signing=None, **options):
        if request.param == "block":
            async with SignedRun(agent, home, **signing or {}):
                return await Runner.run(agent, input, **options)
        runner = SignedRunner(home, **signing or {})
        if request.param == "whole":
            return await runner.run(agent, input, **options)
        return await drained(runner.run_streamed(agent, input, **options))

    return lambda *args, **options: asyncio.run(run(*args, **options))


def agent(name, *steps, **options):
    script = [say(step) if isinstance(step, str) else step for step in steps]
    return Agent(name=name, model=ScriptedModel(script), **options)


def say(text):
    return [assistant_message(text)]


def call(tool, id=None, **arguments):
    return [function_call(tool, arguments, call_id=id or tool)]


def researcher(to, **arguments):
    return agent("researcher", call("transfer_to_writer", **arguments), handoffs=[to])


class Brief(BaseModel):
    topic: str


def briefed(writer, topic="Tides", **options):
    transfer = handoff(writer, on_handoff=lambda context, brief: None, input_type=Brief, **options)
    return researcher(transfer, topic=topic)


def tool_user(worker, topic="Tides", **options):
    tools = [worker.as_tool("write", "Writes", **options)]
    return agent("researcher", call("write", input=topic), "Finished", tools=tools)


def streaming_tool_user(worker, topic="Tides"):
    return tool_user(worker, topic, on_stream=lambda event: None)


def delegator(worker, topic="Tides", runner=Runner):
    @function_tool
    async def write(input: str) -> str:
        return (await runner.run(worker, f"Write about {input}")).final_output

    return agent("researcher", call("write", input=topic), "Finished", tools=[write])


@function_tool(needs_approval=True)
def publish() -> str:
    return "Published"


def handoffs(home):
    assert home.verify()
    return [(each["from"], each["to"], each["state"]) for each in home.handoff_list()]


def warnings(home):
    """The codes of the warnings in the log."""
    home.close()
    lines = [
        json.loads(line) for file in Path("state/chain").glob("*.jsonl") for line in file.open()
    ]
    return [line["detail"]["code"] for line in lines if line.get("action") == "adapter.warning"]


def refusal(code, run, *args, **options):
    with pytest.raises(handseal.Refused) as caught:
        run(*args, **options)
    assert caught.value.code == code, caught.value
    return str(caught.value)
