"""Graphs and fixtures that the LangGraph tests share."""

import asyncio
import operator
import warnings
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.prebuilt import create_react_agent
from langgraph.types import RetryPolicy, Send

import handseal
from handseal.langgraph import guard

THREAD = {"configurable": {"thread_id": "1"}}
RETRY = RetryPolicy(initial_interval=0, jitter=False)


class State(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    notes: object
    summary: str
    found: Annotated[list, operator.add]
    count: Annotated[int, operator.add]


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    for name in "LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2":
        monkeypatch.setenv(name, "false")


@pytest.fixture
def home():
    home = handseal.Home.init("state", agents=["researcher", "writer", "editor", "scout", "human"])
    yield home
    home.close()


@pytest.fixture(params=["sync", "async"])
def run(request):
    if request.param == "sync":
        return lambda graph, input, config=THREAD: graph.invoke(input, config)
    return lambda graph, input, config=THREAD: asyncio.run(graph.ainvoke(input, config))


def research(state):
    return {"notes": "Tides", "messages": [("ai", "See the notes")]}


def write(state):
    return {"summary": f"On {state['notes']}"}


def never(state):
    pytest.fail("the receiver ran")


def build(edges=(("researcher", "writer"),), schema=State, **nodes):
    builder = StateGraph(schema)
    for name, node in ({"researcher": research, "writer": write} | nodes).items():
        builder.add_node(name, node, retry_policy=RETRY)
    for start, end in [(START, "researcher"), *edges]:
        builder.add_edge(start, end)
    return builder


def guarded(home, builder, pause=(), **options):
    return guard(builder.compile(InMemorySaver(), interrupt_before=list(pause)), home, **options)


def handoffs(home):
    assert home.verify()
    return sorted((each["from"], each["to"], each["state"]) for each in home.handoff_list())


ONE = [("researcher", "writer", "done")]


def stored(graph):
    return graph.checkpointer.get_tuple(THREAD)


def rewrite(graph, saved, config=None):
    checkpoint = saved.checkpoint
    versions = checkpoint["channel_versions"]
    graph.checkpointer.put(config or saved.config, checkpoint, saved.metadata, versions)


def map_reduce(editor):
    builder = build(
        [("writer", "editor")], writer=lambda n: {"found": [n], "count": 1}, editor=editor
    )
    return builder.add_conditional_edges("researcher", lambda s: [Send("writer", n) for n in "aab"])


def diamond(join=True, schema=State, **nodes):
    edges = [("researcher", "writer"), ("researcher", "scout")]
    edges += [(["writer", "scout"], "editor")] if join else [("writer", "editor")]
    default = {
        "writer": lambda state: {"summary": "Draft", "messages": [("ai", "Written")], "count": 1},
        "scout": lambda state: {"found": ["More"], "messages": ("ai", "Scouted"), "count": 1},
        "editor": lambda state: None,
    }
    return build(edges, schema, **default | nodes)


def writing(**update):
    return lambda state: deepcopy(update)


def tamper(graph, config=THREAD, **values):
    """Changes a checkpoint behind the graph's back."""
    saved = graph.checkpointer.get_tuple(config)
    saved.checkpoint["channel_values"].update(values)
    rewrite(graph, saved)


@contextmanager
def refused(code, match=None):
    with pytest.raises(handseal.Refused, match=match) as refusal:
        yield
    assert refusal.value.code == code


def log():
    return "".join(file.read_text() for file in Path("state/chain").glob("*.jsonl"))


class Scripted(BaseChatModel):
    """Gives its replies in turn: a text, or the name and arguments of a tool to call."""

    replies: list
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        match self.replies.pop(0):
            case name, args:
                call = {"name": name, "args": args, "id": f"{name}-{len(self.replies)}"}
                reply = AIMessage("", tool_calls=[call], name=self.name)
            case text:
                reply = AIMessage(text, name=self.name)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def react_agent(name, replies, tools=(), **options):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return create_react_agent(Scripted(replies=replies, name=name), tools, name=name, **options)


def langchain_agent(name, replies, tools=(), **options):
    create_agent = pytest.importorskip("langchain.agents").create_agent
    return create_agent(Scripted(replies=replies, name=name), tools, name=name, **options)


def asking(sub_agent):
    @tool
    def ask(question: str):
        """Asks a colleague."""
        return sub_agent.invoke({"messages": [("user", question)]})["messages"][-1].content

    return ask
