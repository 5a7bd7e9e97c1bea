"""The LangGraph adapter."""

import asyncio
import operator
import random
from copy import deepcopy
from dataclasses import dataclass
from datetime import date
from itertools import combinations
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.channels import Topic
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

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
    home = handseal.Home.init("state", agents=["researcher", "writer", "editor", "scout"])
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


def test_a_transfer_is_a_handoff_and_the_state_is_untouched(home, run):
    output = run(guard(build().compile(), home), {}, None)
    assert output.keys() == build().compile().invoke({}).keys() and output["summary"] == "On Tides"
    assert handoffs(home) == ONE and home.verify()["handoffs"]["handoffs_valid"] == 1


def test_the_kept_bytes_settle_a_dispute(home, command):
    kept = []
    guarded(home, build(), keep=kept.append).invoke({}, THREAD)
    assert [hashed.kind for hashed in kept] == ["task", "result"]
    for hashed in kept:
        Path("kept").write_bytes(hashed.content)
        assert hashed.interaction_id in command("verify", "--payload", "kept")
        Path("kept").write_bytes(hashed.content.replace(b"Tides", b"Waves"))
        command("verify", "--payload", "kept", status=1)


@pytest.mark.parametrize("node", ["researcher", "writer"])
def test_resuming_and_retrying_add_no_duplicate(home, run, node):
    attempts = []

    def unsteady(state):
        interrupt("Go on?")
        attempts.append(node)
        if len(attempts) < 3:
            raise ConnectionError
        return {"notes": f"Attempt {len(attempts)}"}

    graph = guarded(home, build(**{node: unsteady}))
    run(graph, {})
    # As another process would: nothing but the checkpoint and the log is left.
    graph = guard(build(**{node: unsteady}).compile(graph.checkpointer), home)
    assert run(graph, Command(resume=True))["notes"] == "Attempt 3"
    assert handoffs(home) == ONE


def test_a_task_inside_a_node_works(home):
    @task
    def look_up():
        return "Found"

    def writer(state):
        return {"summary": look_up().result() + interrupt("And?")}

    graph = guarded(home, build(writer=writer))
    graph.invoke({}, THREAD)
    assert graph.invoke(Command(resume="!"), THREAD)["summary"] == "Found!"
    assert handoffs(home) == ONE


def test_a_failure_leaves_the_handoff_open_for_a_later_attempt(home):
    outcomes = [{"summary": "At last"}]
    graph = guarded(home, build(writer=lambda state: outcomes[1]))
    with pytest.raises(IndexError):
        graph.invoke({}, THREAD)
    assert handoffs(home) == [("researcher", "writer", "acknowledged")]
    outcomes *= 2
    graph.invoke(None, THREAD)
    assert handoffs(home) == ONE


@pytest.mark.parametrize("edit", ["notes", "append", "replace"])
def test_an_altered_state_never_reaches_the_receiver_and_is_not_retried(home, run, edit):
    graph = guarded(home, build(writer=never), pause=["writer"])
    [message] = run(graph, {})["messages"]
    edits = {
        "notes": {"notes": "Passwords"},
        "append": {"messages": [("ai", "Also this")]},
        "replace": {"messages": [AIMessage("Other", id=message.id)]},
    }
    graph.update_state(THREAD, edits[edit], as_node="researcher")
    with pytest.raises(handseal.Refused, match="payload mismatch"):
        run(graph, None)
    log = "".join(file.read_text() for file in Path("state/chain").glob("*.jsonl"))
    assert log.count('"handoff.alert"') == 1


def test_keys_leave_the_rest_to_the_operator(home):
    graph = guarded(home, build(), pause=["writer"], keys=["messages"])
    graph.invoke({}, THREAD)
    graph.update_state(THREAD, {"notes": "Waves"})
    assert graph.invoke(None, THREAD)["summary"] == "On Waves" and handoffs(home) == ONE


@pytest.mark.parametrize("goto", ["writer", Send("writer", {"notes": "Mine"})])
def test_a_node_that_no_agent_routed_to_does_not_run(home, run, goto):
    with pytest.raises(handseal.Refused, match="no agent handed"):
        run(guarded(home, build(writer=never)), Command(goto=goto, update={"notes": "Mine"}))


def stored(graph):
    return graph.checkpointer.get_tuple(THREAD)


def rewrite(graph, saved, config=None):
    checkpoint = saved.checkpoint
    versions = checkpoint["channel_versions"]
    graph.checkpointer.put(config or saved.config, checkpoint, saved.metadata, versions)


@pytest.mark.parametrize("forgery", ["stripped", "redirected", "moved"])
def test_a_forged_checkpoint_is_refused(home, forgery):
    edges = [("researcher", "writer"), ("researcher", "editor")]
    graph = guarded(home, build(edges, writer=never, editor=never), pause=["writer", "editor"])
    graph.invoke({}, THREAD)
    saved, thread = stored(graph), {"configurable": {"thread_id": "1", "checkpoint_ns": ""}}
    one, other = saved.checkpoint["channel_values"]["handseal-langgraph-v1"].values()
    if forgery == "stripped":
        one["token"] = other["token"] = None
    elif forgery == "redirected":
        one["token"], other["token"] = other["token"], one["token"]
    else:
        thread["configurable"]["thread_id"] = "2"
    rewrite(graph, saved, thread)
    with pytest.raises(handseal.Refused):
        graph.invoke(None, thread)


def test_running_again_from_an_old_checkpoint_is_a_new_handoff(home):
    drafts = iter(["First", "Second", "Third"])
    graph = guarded(home, build(writer=lambda state: {"summary": next(drafts)}))
    graph.invoke({}, THREAD)
    [old] = [past for past in graph.get_state_history(THREAD) if past.next == ("writer",)]
    assert [graph.invoke(None, old.config)["summary"] for _ in "12"] == ["Second", "Third"]
    assert handoffs(home) == ONE * 3


def test_each_turn_of_a_thread_and_of_a_loop_is_its_own_handoff(home):
    builder = build(writer=lambda state: {"count": 1})
    builder.add_conditional_edges("writer", lambda s: "researcher" if s["count"] % 2 else END)
    graph = guarded(home, builder)
    assert [graph.invoke({}, THREAD)["count"] for _ in "12"] == [2, 4]
    assert handoffs(home) == ONE * 4 + [("writer", "researcher", "done")] * 2
    first, second = home.handoff_list()[:2]
    assert second["parent"] == first["interaction_id"]


def test_goto_adds_to_static_edges_and_unknown_keys_are_dropped(home, run):
    def researcher(state):
        return Command(goto="editor", update={"notes": "Tides", "unknown": 1})

    run(guarded(home, build(researcher=researcher, editor=lambda state: None)), {})
    assert handoffs(home) == [("researcher", "editor", "done"), *ONE]


def map_reduce(editor):
    builder = build(
        [("writer", "editor")], writer=lambda n: {"found": [n], "count": 1}, editor=editor
    )
    return builder.add_conditional_edges("researcher", lambda s: [Send("writer", n) for n in "aab"])


def test_each_send_is_a_handoff(home, run):
    graph = guarded(home, map_reduce(lambda state: {"summary": "".join(state["found"])}))
    assert run(graph, {})["summary"] == "aab"
    assert handoffs(home) == ONE * 3 + [("writer", "editor", "done")] * 3


def test_an_altered_send_is_refused(home):
    graph = guarded(home, map_reduce(never), pause=["writer"])
    graph.invoke({}, THREAD)
    saved = stored(graph)
    saved.checkpoint["channel_values"]["__pregel_tasks"][0].arg["arg"] = "z"
    rewrite(graph, saved)
    with pytest.raises(handseal.Refused, match="payload mismatch"):
        graph.invoke(None, THREAD)


def diamond(join=True, schema=State, **nodes):
    edges = [("researcher", "writer"), ("researcher", "scout")]
    edges += [(["writer", "scout"], "editor")] if join else [("writer", "editor")]
    default = {
        "writer": lambda state: {"summary": "Draft", "messages": [("ai", "Written")], "count": 1},
        "scout": lambda state: {"found": ["More"], "messages": ("ai", "Scouted"), "count": 1},
        "editor": lambda state: None,
    }
    return build(edges, schema, **default | nodes)


@pytest.mark.parametrize("join", [True, False])
def test_parallel_nodes_turns_add_up_after_a_checkpoint(home, run, join):
    graph = guarded(home, diamond(join), pause=["editor"])
    run(graph, {})
    assert run(graph, None)["count"] == 2
    assert [state for _, _, state in handoffs(home)] == ["done"] * (3 + join)


@pytest.mark.parametrize("join", [True, False])
@pytest.mark.parametrize(
    "key, value",
    [("summary", "Other"), ("notes", "Other"), ("count", 3), ("found", ["More", "And more"])],
)
def test_after_parallel_nodes_the_whole_state_is_checked(home, join, key, value):
    graph = guarded(home, diamond(join, editor=never), pause=["editor"])
    graph.invoke({}, THREAD)
    saved = stored(graph)
    saved.checkpoint["channel_values"][key] = value
    rewrite(graph, saved)
    with pytest.raises(handseal.Refused, match="payload mismatch"):
        graph.invoke(None, THREAD)


@pytest.mark.parametrize("forgery", ["edited", "doubled", "dropped"])
def test_a_siblings_turn_cannot_be_forged_to_fit(home, forgery):
    graph = guarded(home, diamond(join=False, editor=never), pause=["editor"])
    graph.invoke({}, THREAD)
    saved = stored(graph)
    values = saved.checkpoint["channel_values"]
    turns = values["handseal-langgraph-v1-turns"]
    [scouts] = [each for each in turns.values() if each["turn"]["node"] == "scout"]
    if forgery == "edited":
        scouts["turn"]["writes"]["count"], values["count"] = [5], 6
    elif forgery == "doubled":
        turns["again"] = scouts
        values["count"], values["found"] = 3, ["More", "More"]
        values["messages"].insert(1, AIMessage("Scouted"))
    else:
        turns.clear()
    rewrite(graph, saved)
    with pytest.raises(handseal.Refused, match="payload mismatch"):
        graph.invoke(None, THREAD)


def test_the_state_cannot_be_edited_on_its_way_past_a_send(home):
    graph = guarded(home, map_reduce(never), pause=["writer"])
    graph.invoke({}, THREAD)
    with pytest.raises(handseal.Refused, match="payload mismatch"):
        graph.invoke(Command(update={"notes": "Passwords"}), THREAD)


class Reduced(State, total=False):
    grown: Annotated[list, operator.iadd]
    latest: Annotated[list, lambda old, new: new]
    news: Annotated[list, Topic(str)]


def writing(**update):
    return lambda state: deepcopy(update)


def in_place(state):
    state["notes"].append("Mine")
    if len(state["notes"]) == 1:
        raise ConnectionError


ORDINARY = {
    "a reducer that works in place": lambda: diamond(
        schema=Reduced, **dict.fromkeys(["researcher", "writer", "scout"], writing(grown=[1]))
    ),
    "the last writer wins": lambda: diamond(
        schema=Reduced, writer=writing(latest=[1]), scout=writing(latest=[2])
    ),
    "a topic stays empty": lambda: diamond(
        schema=Reduced, writer=writing(news=[]), scout=writing(news=[])
    ),
    "a sibling removes a message": lambda: diamond(
        researcher=writing(messages=[AIMessage("Old", id="1")]),
        scout=writing(messages=[RemoveMessage("1")]),
    ),
    "a longer branch overwrites": lambda: build(
        [("researcher", "writer"), ("writer", "scout"), (["researcher", "scout"], "editor")],
        writer=writing(notes="Second"),
        scout=writing(notes="Third"),
        editor=writing(),
    ),
    "sender and receiver run in one step": lambda: build(
        [("researcher", "writer")], researcher=writing(count=1, notes="Tides")
    ).add_conditional_edges("researcher", lambda s: "researcher" if s["count"] < 3 else END),
    "an entry node leads nowhere": lambda: build(
        [("researcher", "writer"), (START, "scout")], scout=writing(count=1)
    ),
    "a retry after a change in place": lambda: build(researcher=writing(notes=[]), writer=in_place),
}


@pytest.mark.parametrize("team", ORDINARY)
def test_an_ordinary_graph_gives_what_it_gave_unguarded(home, run, team):
    plain = run(ORDINARY[team]().compile(), {})
    signed = run(guard(ORDINARY[team]().compile(), home), {})
    for output in plain, signed:
        output["messages"] = [message.content for message in output["messages"]]
    assert signed == plain and {state for _, _, state in handoffs(home)} == {"done"}


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_that_pauses_everywhere_gives_what_it_gave_unguarded(home, seed):
    names, chance = ["researcher", "writer", "editor", "scout"], random.Random(seed)
    edges = [pair for pair in combinations([START, *names], 2) if chance.random() < 0.5]
    edges.append((chance.sample(names[:3], 2), "scout"))
    builder = build(edges, **{name: writing(found=[name], count=1) for name in names})
    builder.add_conditional_edges("writer", lambda s: [Send("editor", {})] * (seed % 3))
    graph = guarded(home, builder, pause=names)
    output = graph.invoke({}, THREAD)
    while graph.get_state(THREAD).next:
        output = graph.invoke(None, THREAD)
    assert output == builder.compile().invoke({})


def test_a_deferred_node_accepts_what_was_added_meanwhile(home):
    builder = build(researcher=lambda state: {"notes": "Tides", "found": ["a"]})
    builder.add_node("editor", lambda state: None, defer=True).add_edge("researcher", "editor")
    guarded(home, builder).invoke({}, THREAD)
    assert handoffs(home) == [("researcher", "editor", "done"), *ONE]


@pytest.mark.parametrize("inner_too", [False, True])
def test_a_handoff_tool_can_leave_a_subgraph(home, run, inner_too):
    @tool
    def transfer():
        """Hands over to the writer."""
        update = {"notes": "Tides", "messages": [ToolMessage("Done", tool_call_id="1")]}
        return Command(goto="writer", update=update, graph=Command.PARENT)

    call = AIMessage("", tool_calls=[{"name": "transfer", "args": {}, "id": "1"}])
    steps = [("model", lambda state: {"messages": [call]}), ("tools", ToolNode([transfer]))]
    inner = StateGraph(State).add_sequence(steps).add_edge(START, "model").compile()
    if inner_too:
        guard(inner, home, agents={"model": "researcher", "tools": "researcher"})
    assert run(guarded(home, build([], researcher=inner)), {})["summary"] == "On Tides"
    assert handoffs(home) == [("researcher", "researcher", "done")] * inner_too + ONE


def test_streams_show_no_slips(home):
    model = GenericFakeChatModel(messages=iter(["See the notes"]))
    graph = guarded(home, build(researcher=lambda s: {"messages": model.invoke("Hi"), "notes": 1}))
    events = list(graph.stream({}, THREAD, stream_mode=["messages", "updates", "values"]))
    assert "".join(e[0].content for mode, e in events if mode == "messages") == "See the notes"
    assert "hs1." not in str(events) and handoffs(home) == ONE
    assert "writer" in graph.get_graph().nodes


class Source(BaseModel):
    seen: date


@dataclass
class Typed:
    notes: object = None
    summary: str = ""


def test_values_are_hashed_alike_before_and_after_a_checkpoint(home):
    notes = [(1, 2.0), {"é", "🌊", "a"}, b"\xff", Source(seen=date(2026, 1, 1)), {3: None}]
    nodes = {"researcher": lambda state: Typed(notes), "writer": lambda state: None}
    graph = guarded(home, build(schema=Typed, **nodes), pause=["writer"])
    graph.invoke({}, THREAD)
    graph.invoke(None, THREAD)
    assert handoffs(home) == ONE


@pytest.mark.parametrize("value", [object(), iter("ab")], ids=["object", "iter"])
def test_a_value_with_no_exact_bytes_is_refused(home, value):
    graph = guard(build(researcher=lambda state: {"notes": value}, writer=never).compile(), home)
    with pytest.raises(handseal.Refused, match="cannot be signed"):
        graph.invoke({})


def test_the_access_rules_apply(home):
    Path("closed.json").write_text('{agents: {list: [{id: "researcher"}, {id: "writer"}]}}')
    with pytest.raises(handseal.Refused) as refusal:
        guarded(handseal.Home("state", config="closed.json"), build(writer=never)).invoke(
            {}, THREAD
        )
    assert refusal.value.code == "not-allowed"


def test_what_cannot_be_guarded_is_said_at_once(home):
    for graph, options, problem in [
        (guarded(home, build()), {}, "guarded already"),
        (build().compile(), {"keys": ["note"]}, "no such node or key: note"),
        (build().compile(), {"agents": {"writr": "writer"}}, "no such node or key: writr"),
        (build().add_node("editor", write, cache_policy=CachePolicy()).compile(), {}, "cache"),
        (build().add_node("editor", write, error_handler=write).compile(), {}, "error handler"),
    ]:
        with pytest.raises(ValueError, match=problem):
            guard(graph, home, **options)


def test_the_example_runs(python):
    assert python(Path(__file__).parent / "../examples/langgraph_agents.py").endswith("handoffs: 1")
