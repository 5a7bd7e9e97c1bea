"""A researcher node hands notes to a writer node, and a person edits them. It needs no model."""

import tempfile
from typing import TypedDict

import langsmith
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import handseal
from handseal.langgraph import guard


class State(TypedDict, total=False):
    topic: str
    notes: str
    summary: str


def researcher(state: State) -> State:
    return {"notes": f"Notes on {state['topic']}"}


def writer(state: State) -> State:
    style = interrupt("Which style?")
    return {"summary": f"A {style} summary of: {state['notes']}"}


def main(home: handseal.Home) -> None:
    builder = StateGraph(State).add_sequence([researcher, writer]).add_edge(START, "researcher")
    kept: list[handseal.Hashed] = []
    graph = builder.compile(checkpointer=InMemorySaver())
    guard(graph, home, editor="reviewer", keep=kept.append)

    thread: RunnableConfig = {"configurable": {"thread_id": "1"}}
    graph.invoke({"topic": "tides"}, thread)
    answer: Command[str] = Command(resume="short", update={"notes": "Notes on spring tides"})
    print(graph.invoke(answer, thread)["summary"])

    for hashed in kept:
        print(f"The {hashed.kind}, as it was hashed: {hashed.content.decode()}")
    for handoff in home.handoff_list():
        print(f"{handoff['from']} to {handoff['to']}: {handoff['state']}")
    print("Valid handoffs:", home.verify()["handoffs"]["handoffs_valid"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, langsmith.tracing_context(enabled=False):
        home = handseal.Home.init(folder, agents=["researcher", "writer", "reviewer"])
        main(home)
        home.close()
