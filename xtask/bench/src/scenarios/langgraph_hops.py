"""Runs a bare and a guarded graph in turn. Prints the seconds of a hop in the best run of each."""

import sys
import time
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph

import handseal
from handseal.langgraph import guard

SHAPE, PROSE, HOPS, ROUNDS = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
MB = 1_000_000


class State(TypedDict, total=False):
    hop: int
    messages: Annotated[list[AIMessage], add_messages]
    notes: object


def prose(number: int, size: int) -> str:
    return f"{number} {PROSE * (size // len(PROSE) + 1)}"[:size]


def first_state() -> State:
    match SHAPE:
        case "text" | "saved" | "rewritten":
            return {"notes": prose(0, MB)}
        case "messages" | "growing":
            return {"messages": [AIMessage(prose(n, 1000)) for n in range(1000)]}
        case "nested":
            rows = ({"score": n / 7, "tags": [n, "a"], "text": prose(n, 130)} for n in range(5000))
            return {"notes": {f"row {n}": row for n, row in enumerate(rows)}}
    return {"notes": PROSE}


def node(state: State) -> State:
    hop = state.get("hop", -1) + 1
    match SHAPE:
        case "growing":
            return {"hop": hop, "messages": [AIMessage(prose(hop, 1000))]}
        case "rewritten":
            return {"hop": hop, "notes": prose(hop, MB)}
    return {"hop": hop}


def graph() -> CompiledStateGraph[Any, Any, Any, Any]:
    builder = StateGraph(State).add_node("researcher", node).add_node("writer", node)
    builder.add_edge(START, "researcher")
    builder.add_conditional_edges("researcher", lambda s: "writer" if s["hop"] < HOPS else END)
    builder.add_conditional_edges("writer", lambda s: "researcher" if s["hop"] < HOPS else END)
    return builder.compile(InMemorySaver() if SHAPE == "saved" else None)


def seconds(graph: CompiledStateGraph[Any, Any, Any, Any]) -> float:
    state, start = first_state(), time.perf_counter()
    graph.invoke(state, {"recursion_limit": HOPS + 2, "configurable": {"thread_id": start}})
    return (time.perf_counter() - start) / HOPS


home = handseal.Home()
graphs = graph(), guard(graph(), home)
rounds = [[seconds(each) for each in graphs] for _ in range(ROUNDS)]
home.close()
print([min(times) for times in zip(*rounds)])
