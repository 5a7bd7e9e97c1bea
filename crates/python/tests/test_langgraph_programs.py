"""Programs in the manner of LangGraph's tutorials show their caller the same, guarded or not."""

import asyncio
import operator
import re
from dataclasses import replace
from itertools import chain
from typing import Annotated, TypedDict

import pytest
import test_langgraph_support as support
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import RemoveMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, Overwrite, Send, StateUpdate, interrupt
from pydantic import BaseModel
from test_langgraph_support import (
    THREAD,
    State,
    asking,
    build,
    diamond,
    handoffs,
    langchain_agent,
    map_reduce,
    react_agent,
    research,
    write,
    writing,
)

from handseal.langgraph import guard

home, run, no_tracing = support.home, support.run, support.no_tracing


MODES = ["values", "updates", "messages", "custom", "checkpoints", "tasks", "debug"]
HELLO = {"messages": [("user", "When is high tide?")]}


@tool
def look_up(place: str):
    """Looks up a tide table."""
    get_stream_writer()({"looking": place})
    return f"Noon in {place} \ud83c"


@tool
def book(place: str):
    """Books a boat, if a person agrees."""
    return f"Booked: {interrupt({'place': place})}"


def transfer_to(name):
    @tool(f"to_{name}")
    def transfer(state: Annotated[dict, InjectedState], call: Annotated[str, InjectedToolCallId]):
        """Hands the conversation on."""
        messages = [*state["messages"], ToolMessage("Handed on", tool_call_id=call)]
        return Command(goto=name, update={"messages": messages}, graph=Command.PARENT)

    return transfer


LOOK, BOOK = ("look_up", {"place": "Oban"}), ("book", {"place": "Oban"})


def supervisor(saver):
    lead = react_agent("editor", [("to_scout", {}), "Noon"], [transfer_to("scout")])
    builder = StateGraph(MessagesState).add_node(lead, destinations=("scout", END))
    builder.add_node(react_agent("scout", [LOOK, "At noon"], [look_up]))
    yield builder.add_edge(START, "editor").add_edge("scout", "editor").compile(saver)
    yield HELLO


def swarm(saver):
    builder = StateGraph(MessagesState)
    builder.add_node(react_agent("scout", [("to_writer", {}), "Bye"], [transfer_to("writer")]))
    builder.add_node(react_agent("writer", [BOOK, ("to_scout", {})], [book, transfer_to("scout")]))
    yield builder.add_conditional_edges(START, lambda state: "scout").compile(saver)
    yield HELLO
    yield Command(resume="Yes")


def sub_agents_as_tools(saver):
    scout = langchain_agent("scout", [BOOK, "A boat waits"], [book])
    replies = [("ask", {"question": "A boat?"}), "Done", "Welcome"]
    yield langchain_agent("editor", replies, [asking(scout)], checkpointer=saver)
    yield HELLO
    yield Command(resume="Yes")
    yield {"messages": [("user", "Thanks")]}


def approval_middleware(saver):
    hooks = pytest.importorskip("langchain.agents.middleware")
    review = [hooks.HumanInTheLoopMiddleware({"look_up": True})]
    yield langchain_agent("scout", [LOOK, "Noon"], [look_up], middleware=review, checkpointer=saver)
    yield HELLO
    yield Command(resume={"decisions": [{"type": "approve"}]})


def editing_a_tool_call(saver):
    graph = react_agent(
        "scout", [LOOK, LOOK, "Noon"], [look_up], checkpointer=saver, interrupt_before=["tools"]
    )
    yield graph
    yield HELLO
    last = graph.get_state(THREAD).values["messages"][-1]
    last.tool_calls[0]["args"] = {"place": "Mull"}
    graph.update_state(THREAD, {"messages": [last]})
    yield None
    call = graph.get_state(THREAD).values["messages"][-1].tool_calls[0]["id"]
    graph.update_state(
        THREAD, {"messages": [ToolMessage("One", tool_call_id=call)]}, as_node="tools"
    )
    yield None
    graph.update_state(THREAD, {"messages": [RemoveMessage(last.id)]})


def editing_on_resume(saver):
    def review(state):
        return {"summary": f"{interrupt('Right?')} {interrupt('Sure?')} {state['notes']}"}

    yield build(writer=review, editor=writing(found=["Seen"])).compile(saver)
    yield {}
    yield Command(resume="Yes", update={"notes": "Waves"})
    yield Command(resume="Quite", update={"count": 1}, goto="editor")


def editing_beside_a_finished_node(saver):
    def scout(state):
        return {"found": [interrupt("Where?"), interrupt("When?")]}

    yield diamond(scout=scout).compile(saver)
    yield {}
    yield Command(resume="Oban", update={"count": 5, "notes": "Waves"})
    yield Command(resume="Noon", update={"messages": [("user", "Hurry")]})


def editing_while_a_join_waits(saver):
    edges = [("researcher", "writer"), ("writer", "scout"), (["researcher", "scout"], "editor")]
    graph = build(edges, scout=writing(count=1), editor=write).compile(
        saver, interrupt_before=["scout"]
    )
    yield graph
    yield {}
    graph.update_state(THREAD, {"notes": "Waves"})
    yield None


def editing_in_bulk(saver):
    graph = diamond(editor=write).compile(saver, interrupt_before=["writer"])
    yield graph
    yield {}
    both = [StateUpdate({"count": 2}, "writer"), StateUpdate({"count": 3}, "scout")]
    graph.bulk_update_state(THREAD, [[StateUpdate({"notes": "Waves"}, "researcher")], both])
    yield None


def editing_a_subgraph(saver):
    steps = StateGraph(State).add_sequence([("plan", research), ("act", write)])
    graph = build(
        researcher=steps.add_edge(START, "plan").compile(interrupt_before=["act"])
    ).compile(saver)
    yield graph
    yield {}
    graph.update_state(
        graph.get_state(THREAD, subgraphs=True).tasks[0].state.config, {"notes": "Waves"}
    )
    yield None


def time_travel(saver):
    graph = build().compile(saver)
    yield graph
    yield {}
    [past] = [state for state in graph.get_state_history(THREAD) if state.next == ("writer",)]
    graph.update_state(past.config, {"notes": "Waves"})
    yield None


def fan_out(saver):
    yield map_reduce(lambda state: {"summary": "".join(state["found"])}).compile(
        saver, interrupt_before=["writer"]
    )
    yield {}
    yield Command(update={"count": 10})
    yield {}
    yield Command(goto=[Send("writer", "y"), Send("writer", "z")])


def token_streaming(saver):
    model = GenericFakeChatModel(messages=iter(["High tide is at noon"]))

    def researcher(state):
        return {"messages": [model.invoke(state["messages"])], "notes": "Tides"}

    yield build(researcher=researcher).compile(saver)
    yield HELLO


def recovering(saver):
    builder = build([]).add_edge("researcher", "editor")
    yield builder.add_node(
        "editor", lambda s: 1 / 0, error_handler=lambda s: Command(goto="writer")
    ).compile(saver)
    yield {}


class Profile(BaseModel):
    notes: str = ""
    messages: Annotated[list, add_messages] = []


def a_model_as_the_state(saver):
    builder = build(
        schema=Profile, writer=lambda state: {"messages": Overwrite([state.messages[-1]])}
    )
    graph = builder.compile(saver, interrupt_before=["writer"])
    yield graph
    yield HELLO
    graph.update_state(THREAD, Profile(notes="Waves"))
    yield None


def a_list_as_the_state(saver):
    nodes = {"researcher": lambda state: ["Tides"], "writer": lambda state: [interrupt(state)]}
    yield build(schema=Annotated[list, operator.add], **nodes).compile(saver)
    yield ["Go"]
    yield Command(resume="Yes", update=["Waves"])


class Deltas(TypedDict):
    found: Annotated[list, DeltaChannel(lambda old, writes: old + [*chain(*writes)])]


def a_delta_channel(saver):
    nodes = {name: writing(found=[name]) for name in ("researcher", "writer", "scout", "editor")}
    graph = diamond(schema=Deltas, **nodes).compile(saver, interrupt_before=["editor"])
    yield graph
    yield {}
    yield Command(update={"found": ["Mine"]})


PROGRAMS = [
    *(a_model_as_the_state, a_list_as_the_state, a_delta_channel),
    *(supervisor, swarm, sub_agents_as_tools, approval_middleware, token_streaming, recovering),
    *(editing_a_tool_call, editing_on_resume, editing_beside_a_finished_node, editing_a_subgraph),
    *(editing_while_a_join_waits, editing_in_bulk, time_travel, fan_out),
]


# Their nodes' chunks and events have no fixed order.
PARALLEL = [a_delta_channel, editing_on_resume, editing_beside_a_finished_node, fan_out]


async def collected(chunks):
    return [scrubbed(chunk) async for chunk in chunks]


EVERYTHING = {"stream_mode": MODES, "subgraphs": True}
CALLS = {
    "invoke": lambda graph, input: [scrubbed(graph.invoke(input, THREAD))],
    "stream": lambda graph, input: [*map(scrubbed, graph.stream(input, THREAD, **EVERYTHING))],
    "astream": lambda graph, input: asyncio.run(
        collected(graph.astream(input, THREAD, **EVERYTHING))
    ),
    "events": lambda graph, input: asyncio.run(collected(graph.astream_events(input, THREAD))),
}


def without_tokens(value):
    match value:
        case Command(update=dict()):
            return replace(value, update=without_tokens(value.update) or None)
        case dict():
            return {k: without_tokens(v) for k, v in value.items() if "handseal" not in str(k)}
    return value


def scrubbed(value):
    """Its text, without what differs between any two runs: ids, times and addresses."""
    varying = r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32}|\d{4}-\d\d-\d\dT[\d:.]+|0x[0-9a-f]+"
    return re.sub(varying, "*", repr(without_tokens(value)))


def observed(program, call, protect):
    saver = InMemorySaver()
    steps = program(saver)
    graph, seen = protect(next(steps)), []
    for input in steps:
        seen += CALLS[call](graph, input)
        seen.append(scrubbed(graph.get_state(THREAD, subgraphs=True)))
    seen += map(scrubbed, graph.get_state_history(THREAD))
    for saved in sorted(saver.list(None), key=lambda saved: saved.checkpoint["id"]):
        values = without_tokens(saved.checkpoint["channel_values"])
        # A task that writes nothing gets a mark, and a guarded one writes its tokens.
        writes = [w[1:] for w in saved.pending_writes if not re.match("handseal|__no_writes", w[1])]
        seen += map(
            scrubbed, [sorted(values.items()), saved.metadata, sorted(map(scrubbed, writes))]
        )
    return [*seen, graph.get_graph(xray=True).draw_mermaid()]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_sees_the_same_with_the_guard(home, program, call):
    signed = observed(program, call, lambda graph: guard(graph, home, editor="human"))
    plain = observed(program, call, lambda graph: graph)
    if program in PARALLEL and call != "invoke":
        signed, plain = sorted(signed), sorted(plain)
    assert signed == plain
    states = {state for _, _, state in handoffs(home)}
    assert "done" in states and not states & {"requested", "acknowledged"}
