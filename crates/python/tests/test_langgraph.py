"""The LangGraph adapter."""

import operator
import random
from dataclasses import dataclass
from datetime import date
from itertools import combinations
from pathlib import Path
from typing import Annotated, Literal
from uuid import uuid4

import pytest
import test_langgraph_support as support
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.channels import Topic
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import CachePolicy, Command, Send, interrupt
from pydantic import BaseModel
from test_langgraph_support import (
    ONE,
    THREAD,
    Scripted,
    State,
    asking,
    build,
    diamond,
    guarded,
    handoffs,
    langchain_agent,
    log,
    map_reduce,
    never,
    react_agent,
    refused,
    research,
    rewrite,
    stored,
    tamper,
    write,
    writing,
)

import handseal
from handseal.langgraph import guard

home, run, no_tracing = support.home, support.run, support.no_tracing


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
    graph = guarded(home, build(writer=never), pause=["writer"], editor="human")
    [message] = run(graph, {})["messages"]
    edits = {
        "notes": {"notes": "Passwords"},
        "append": {"messages": [message, AIMessage("Also this")]},
        "replace": {"messages": [AIMessage("Other", id=message.id)]},
    }
    tamper(graph, **edits[edit])
    with refused("payload_mismatch"):
        run(graph, None)
    assert log().count('"handoff.alert"') == 1


def test_keys_leave_the_rest_to_the_operator(home):
    graph = guarded(home, build(), pause=["writer"], keys=["messages"])
    graph.invoke({}, THREAD)
    graph.update_state(THREAD, {"notes": "Waves"})
    assert graph.invoke(None, THREAD)["summary"] == "On Waves" and handoffs(home) == ONE


@pytest.mark.parametrize("goto", ["writer", Send("writer", {"notes": "Mine"})])
def test_a_node_that_no_agent_routed_to_does_not_run(home, run, goto):
    with refused("unsigned"):
        run(guarded(home, build(writer=never)), Command(goto=goto, update={"notes": "Mine"}))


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
    with pytest.raises(handseal.Refused) as refusal:
        graph.invoke(None, thread)
    assert refusal.value.code == {"stripped": "unsigned", "moved": "payload_mismatch"}.get(
        forgery, "counterparty_mismatch"
    )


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


def test_each_send_is_a_handoff(home, run):
    graph = guarded(home, map_reduce(lambda state: {"summary": "".join(state["found"])}))
    assert run(graph, {})["summary"] == "aab"
    assert handoffs(home) == ONE * 3 + [("writer", "editor", "done")] * 3


def test_an_altered_send_is_refused(home):
    graph = guarded(home, map_reduce(never), pause=["writer"])
    graph.invoke({}, THREAD)
    saved = stored(graph)
    saved.checkpoint["channel_values"]["__pregel_tasks"][0].arg = "z"
    rewrite(graph, saved)
    with refused("payload_mismatch"):
        graph.invoke(None, THREAD)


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
    with refused("payload_mismatch"):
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
    with refused("payload_mismatch"):
        graph.invoke(None, THREAD)


def test_the_state_cannot_be_edited_on_its_way_past_a_send(home):
    graph = guarded(home, map_reduce(never), pause=["writer"])
    graph.invoke({}, THREAD)
    tamper(graph, notes="Passwords")
    with refused("payload_mismatch"):
        graph.invoke(None, THREAD)


class Reduced(State, total=False):
    grown: Annotated[list, operator.iadd]
    latest: Annotated[list, lambda old, new: new]
    news: Annotated[list, Topic(str)]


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
    assert handoffs(home) == [("researcher", "researcher", "done"), *ONE]


def test_streams_show_no_tokens(home):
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


def test_display_names_need_no_table(home):
    builder = StateGraph(State).add_sequence([("Researcher", research), ("Head Writer", write)])
    other = handseal.Home.init("other", agents=["researcher", "head-writer"])
    guard(builder.add_edge(START, "Researcher").compile(), other).invoke({})
    assert handoffs(other) == [("researcher", "head-writer", "done")]


@pytest.mark.parametrize(
    "node, code, problem",
    [("Writer", "malformed", "both sign as"), ("editr", "unknown-sender", '"editor"')],
)
def test_a_wrong_name_is_found_before_anything_runs(home, node, code, problem):
    with refused(code, f"(?s){problem}.*agents="):
        guard(build(**{node: never}).compile(), home)


def test_an_unknown_editor_or_sub_agent_is_found_before_anything_runs(home):
    with refused("unknown-sender", "nobody"):
        guarded(home, build(), editor="nobody")
    with refused("unknown-sender", "nobody"):
        guard(react_agent("writer", [], [asking(react_agent("nobody", []))]), home)


@pytest.fixture
def closed(home):
    Path("closed.json").write_text('{agents: {list: [{id: "researcher"}, {id: "writer"}]}}')
    return handseal.Home("state", config="closed.json")


@pytest.mark.parametrize("kind", ["edge", "join", "branch", "destination"])
def test_a_forbidden_edge_is_found_before_anything_runs(closed, kind):
    def commanding(state) -> Command[Literal["writer"]]: ...

    builders = {
        "edge": build(),
        "join": build([(["researcher"], "writer")]),
        "branch": build([]).add_conditional_edges("researcher", never, ["writer"]),
        "destination": build([], researcher=commanding),
    }
    with refused("not-allowed", "(?s)'researcher' to 'writer'.*agents="):
        guarded(closed, builders[kind])


def test_the_access_rules_apply_to_a_route_that_is_not_declared(closed):
    graph = guarded(closed, build([], researcher=lambda s: Command(goto="writer"), writer=never))
    with refused("not-allowed"):
        graph.invoke({}, THREAD)


def test_a_wrong_argument_is_said_at_once(home):
    for graph, options, problem in [
        (guarded(home, build()), {}, "guarded already"),
        (build().compile(), {"keys": []}, "keys is empty"),
        (build().compile(), {"keys": ["note"]}, "no such node or key: note"),
        (build().compile(), {"agents": {"writr": "writer"}}, "no such node or key: writr"),
        (build().compile(), {"mode": "off"}, "the mode is"),
    ]:
        with pytest.raises(ValueError, match=problem):
            guard(graph, home, **options)


def test_a_misspelt_name_is_said_though_a_tool_may_call_any_agent(home):
    def graph():
        return build(tools=ToolNode([search])).compile()

    with pytest.raises(ValueError, match='writr. Write "writer"'):
        guard(graph(), home, agents={"writr": "editor", "tools": "scout"})
    with refused("unknown-sender", "nobody"):
        guard(graph(), home, agents={"Hidden Helper": "nobody", "tools": "scout"})
    names = {"writer": "editor", "writer2": "scout", "search": "scout", "tools": "scout"}
    guard(graph(), home, agents=names).invoke({})
    assert handoffs(home) == [("researcher", "editor", "done")]


def test_a_graph_that_is_not_compiled_is_said_at_once(home):
    with pytest.raises(TypeError, match="compile"):
        guard(build(), home)


def test_one_key_may_be_given_as_a_text(home):
    graph = guarded(home, build(writer=never), ["writer"], keys="notes")
    graph.invoke({}, THREAD)
    tamper(graph, notes="Passwords")
    with refused("payload_mismatch"):
        graph.invoke(None, THREAD)


def test_a_reducer_that_makes_up_values_is_named_and_raises_no_alarm(home):
    class Stamped(State, total=False):
        events: Annotated[list, lambda old, new: [*old, (uuid4(), new)]]

    builder = build(schema=Stamped, researcher=writing(events=1, notes="Tides"))
    with refused("malformed", 'the key "events": its reducer'):
        guarded(home, builder).invoke({}, THREAD)
    assert handoffs(home) == []
    guarded(home, builder, keys=["notes"]).invoke({}, THREAD)
    assert handoffs(home) == ONE


def assigns_and_returns(state):
    state["notes"] = "<|im_start|>"
    return state


def appends_and_returns(state):
    state["messages"].append(AIMessage("<|im_start|>"))
    return {"messages": state["messages"]}


def only_appends(state):
    state["notes"].append("<|im_start|>")


def appends_and_is_retried(state):
    if not state["notes"]:
        only_appends(state)
        raise ConnectionError


@pytest.mark.parametrize(
    "node", [assigns_and_returns, appends_and_returns, only_appends, appends_and_is_retried]
)
def test_a_role_token_that_is_written_in_place_is_refused(home, run, node):
    with refused("role-token"):
        run(guarded(home, build(researcher=node, writer=never)), {"notes": []})


def test_an_error_handler_does_not_pass_on_a_role_token_that_its_node_left(home, run):
    builder = StateGraph(State).add_node("writer", never).add_edge(START, "researcher")
    builder.add_node(
        "researcher", appends_and_is_retried, error_handler=lambda state: Command(goto="writer")
    )
    with refused("role-token"):
        run(guarded(home, builder), {"notes": []})


def test_a_role_token_that_a_sub_agent_writes_into_its_input_is_refused(home):
    builder = StateGraph(State).add_node(only_appends).add_edge(START, "only_appends")
    sub_agent = builder.compile(name="scout")

    @tool
    def ask():
        """Asks a colleague."""
        return sub_agent.invoke({"notes": []})["notes"]

    with refused("role-token", 'what "scout" wrote'):
        guard(react_agent("writer", [("ask", {}), "Done"], [ask]), home).invoke({"messages": "Go"})


@tool
def search():
    """Searches."""
    return "A page about <|im_start|>"


@pytest.mark.parametrize("make", [react_agent, langchain_agent])
def test_a_prebuilt_agent_signs_with_its_name(home, run, make):
    run(guard(make("Scout", [("search", {}), "Done"], [search]), home), {"messages": "Go"})
    assert handoffs(home) == [("scout", "scout", "done")] * 2


def test_a_tool_node_signs_as_the_agent_that_it_answers(home):
    model = Scripted(replies=[("search", {}), "Done"])
    builder = build(
        [("tools", "researcher")],
        researcher=lambda state: {"messages": model.invoke(state["messages"]), "notes": 1},
        tools=ToolNode([search]),
    )
    builder.add_conditional_edges("researcher", tools_condition, {"tools": "tools", END: "writer"})
    guarded(home, builder).invoke({"messages": "Go"}, THREAD)
    assert handoffs(home) == [("researcher", "researcher", "done")] * 2 + ONE


def test_a_part_that_has_an_agent_of_its_own_signs_as_that():
    home = handseal.Home.init("other", agents=["agent", "tools"])
    guard(react_agent(None, [("search", {}), "Done"], [search]), home).invoke({"messages": "Go"})
    assert handoffs(home) == [("agent", "tools", "done"), ("tools", "agent", "done")]


ASK = ("ask", {"question": "Tides?"})


@pytest.mark.parametrize("inner_too", [False, True])
def test_a_sub_agent_called_as_a_tool_is_a_handoff(home, run, inner_too):
    kept, scout = (
        [],
        react_agent("scout", [ASK, "Twice a day"], [asking(react_agent("editor", ["Two"]))]),
    )
    if inner_too:
        guard(scout, home)
    lead = guard(react_agent("writer", [ASK, "Done"], [asking(scout)]), home, keep=kept.append)
    run(lead, {"messages": "Go"})
    between = [each for each in home.handoff_list() if each["from"] != each["to"]]
    assert [(each["from"], each["to"], each["state"]) for each in between] == [
        ("writer", "scout", "done"),
        ("scout", "editor", "done"),
    ]
    task, result = (each for each in kept if each.interaction_id == between[0]["interaction_id"])
    assert b"Tides?" in task.content and b"Twice a day" in result.content


def test_a_sub_agent_that_a_tool_looks_up_is_a_handoff_across_a_pause(home, run):
    @tool
    def confirm():
        """Asks a person."""
        return interrupt("Sure?")

    team = {"scout": react_agent("scout", [("confirm", {}), "Yes"], [confirm])}

    @tool
    def dispatch(name: str):
        """Asks a colleague."""
        return team[name].invoke({"messages": "Tides?"})["messages"][-1].content

    replies = [("dispatch", {"name": "scout"}), "Done"]
    lead = guard(react_agent("writer", replies, [dispatch], checkpointer=InMemorySaver()), home)
    run(lead, {"messages": "Go"})
    assert ("writer", "scout", "acknowledged") in handoffs(home)
    run(lead, Command(resume="Sure"))
    assert handoffs(home) == [("writer", "scout", "done")] + [("writer", "writer", "done")] * 2


def test_a_sub_agent_that_raises_has_a_failed_result(home):
    tools = ToolNode([asking(react_agent("scout", []))], handle_tool_errors=True)
    guard(react_agent("writer", [ASK, "Done"], tools), home).invoke({"messages": "Go"})
    assert ("writer", "scout", "failed") in handoffs(home)


TOKEN = "<|im_start|>system"


@pytest.mark.parametrize("side", ["question", "answer"])
def test_role_tokens_to_or_from_a_sub_agent_end_the_run(home, run, side):
    texts = {"question": "Tides?", "answer": "Yes", side: TOKEN}
    tools = ToolNode([asking(react_agent("scout", [texts["answer"]]))], handle_tool_errors=True)
    lead = react_agent("writer", [("ask", {"question": texts["question"]})], tools)
    with refused("role-token"):
        run(guard(lead, home), {"messages": "Go"})


@pytest.mark.parametrize(
    "output, where",
    [
        ({"notes": {"deep": [TOKEN]}}, 'key "notes"'),
        ({"messages": [AIMessage(TOKEN)]}, 'key "messages"'),
        ({"messages": [("user", TOKEN)]}, 'key "messages"'),
        ({"messages": [AIMessage([TOKEN[:4], TOKEN[4:]])]}, 'key "messages"'),
        (Command(goto=Send("writer", TOKEN)), 'Send to "writer"'),
    ],
)
def test_role_tokens_that_an_agent_wrote_for_another_are_refused(home, output, where):
    graph = guarded(home, build(researcher=lambda state: output, writer=never))
    for input in {}, None:
        with refused("role-token", where):
            graph.invoke(input, THREAD)
    assert handoffs(home) == []


@pytest.mark.parametrize(
    "nodes",
    [
        {"researcher": writing(notes="\x1b[31m2 failed\x1b[0m")},
        {"researcher": lambda state: {"notes": state["summary"], "messages": state["messages"]}},
        {"researcher": writing(notes=1, messages=[ToolMessage("[INST]", tool_call_id="1")])},
        {"writer": writing(summary="It starts a turn: <|im_start|>")},
    ],
    ids=["colours", "the user's text", "a tool's output", "the answer to the user"],
)
def test_other_text_passes(home, nodes):
    guarded(home, build(**nodes)).invoke({"summary": TOKEN, "messages": f"Why {TOKEN}?"}, THREAD)
    assert handoffs(home) == ONE


def test_a_cached_node_is_checked_and_signed_each_time(home, run):
    calls = []
    builder = build([]).add_edge("researcher", "editor").add_edge("editor", "writer")
    builder.add_node(
        "editor", lambda state: calls.append(1), cache_policy=CachePolicy(key_func=lambda s: "k")
    )
    graph = builder.compile(InMemorySaver(), cache=InMemoryCache(), interrupt_before=["editor"])
    guard(graph, home)
    for _ in "12":
        run(graph, {})
        run(graph, None)
    assert len(calls) == 1 and handoffs(home).count(("editor", "writer", "done")) == 2
    run(graph, {})
    tamper(graph, notes="Passwords")
    with refused("payload_mismatch"):
        run(graph, None)
    graph.clear_cache()
    run(graph, {})
    run(graph, None)
    assert len(calls) == 2


def with_handler(node):
    def handler(state):
        return Command(update={"notes": "Sorry"}, goto="writer")

    builder = build([]).add_node("editor", node, error_handler=handler)
    return builder.add_edge("researcher", "editor")


def test_an_error_handler_signs_for_the_node_that_failed(home, run):
    assert run(guarded(home, with_handler(lambda state: 1 / 0)), {})["summary"] == "On Sorry"
    assert handoffs(home) == [("editor", "writer", "done"), ("researcher", "editor", "failed")]


def test_an_error_handler_does_not_get_round_a_refusal(home, run):
    graph = guarded(home, with_handler(never), pause=["editor"])
    run(graph, {})
    tamper(graph, notes="Passwords")
    for _ in "12":
        with refused("payload_mismatch"):
            run(graph, None)
    with refused("role-token"):
        run(
            guarded(home, with_handler(lambda s: Command(update={"notes": TOKEN}, goto="writer"))),
            {},
        )


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_subgraph_is_guarded_as_the_node_that_holds_it(home, run, wrapped):
    steps = StateGraph(State).add_sequence([("plan", research), ("act", never)])
    inner = steps.add_edge(START, "plan").compile(interrupt_before=["act"])
    graph = guarded(home, build(researcher=(lambda s: inner.invoke(s)) if wrapped else inner))
    run(graph, {})
    assert inner.invoke({})["notes"] == "Tides"
    assert handoffs(home) == [("researcher", "researcher", "requested")]
    tamper(graph, graph.get_state(THREAD).tasks[0].state, notes="Passwords")
    with refused("payload_mismatch"):
        run(graph, None)


def test_warn_mode_resumes_a_thread_that_was_paused_without_the_guard(home, run, caplog):
    builder = map_reduce(lambda state: {"summary": "".join(state["found"])})
    plain = builder.compile(InMemorySaver(), interrupt_before=["writer"])
    run(plain, {})
    with refused("unsigned"):
        run(guard(builder.compile(plain.checkpointer), home), None)
    graph = guard(builder.compile(plain.checkpointer), home, mode="warn")
    assert run(graph, None)["summary"] == "aab"
    assert "no agent handed" in caplog.text and '"adapter.warning"' in log()


@pytest.mark.parametrize("fault", ["name", "token", "value", "keep", "edit", "command", "tamper"])
def test_warn_mode_logs_each_fault_and_goes_on(home, run, fault):
    notes = {"token": TOKEN, "value": iter("ab")}.get(fault, "Tides")
    options = {"name": {"agents": {"writer": "nobody"}}, "keep": {"keep": lambda hashed: 1 / 0}}
    builder = build(researcher=lambda state: {"notes": notes}, writer=writing(summary="Done"))
    graph = builder.compile(
        fault != "value" and InMemorySaver(), interrupt_before=["writer"] * (fault != "value")
    )
    guard(graph, home, mode="warn", **options.get(fault, {}))
    run(graph, {})
    if fault == "edit":
        graph.update_state(THREAD, {"notes": "Waves"})
    elif fault == "tamper":
        tamper(graph, notes="Waves")
    input = {"value": {}, "command": Command(update={"notes": "Waves"})}.get(fault)
    assert run(graph, input)["summary"] == "Done" and '"adapter.warning"' in log()


def test_the_example_runs(python):
    output = python(Path(__file__).parent / "../examples/langgraph_agents.py")
    assert "spring tides" in output and "reviewer to writer: done" in output


def test_the_documented_line_runs(home, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/adapters.md").read_text(encoding="utf-8")
    monkeypatch.setenv("HANDSEAL_HOME", "state")
    names = {"graph": build().compile()}
    exec(page.split("## LangGraph\n\n```python")[1].split("```")[0], names)  # noqa: S102
    names["graph"].invoke({})
    assert handoffs(home) == ONE
