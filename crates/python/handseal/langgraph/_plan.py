"""What `guard` has settled about one graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph

from .._adapter import Enforcement, Roster
from .._agent import Agent
from .._hashed import Keep
from .._home import Home
from .._stopped import advising

Graph: TypeAlias = CompiledStateGraph[Any, Any, Any, Any]

EDITOR = "__editor__"
"""Stands in a node's place for the person who edits a thread."""

# LangGraph keeps a key with this prefix out of streams and checkpoints.
SUBGRAPH_PLAN = "__pregel_handseal_plan"

_REOPEN = (
    "To reopen the thread, guard the graph with editor=AGENT and make an edit: give "
    "Command(update={KEY: VALUE}) as input or, if it waits inside a subgraph, call update_state"
)


@dataclass(frozen=True)
class Plan:
    graph: Graph
    home: Home
    roster: Roster
    enforcement: Enforcement
    names: dict[str, str]
    """Each node's name in the roster."""
    keys: list[str]
    keep: Keep
    has_editor: bool
    subgraphs: dict[str, "Plan"] = field(default_factory=dict)
    repeatable: set[str] = field(default_factory=set)
    """The keys whose reducers have given the same value twice."""

    def agent(self, node: str) -> Agent:
        return self.roster[self.names.get(node, node)]

    def is_entry(self, node: str) -> bool:
        branches = self.graph.builder.branches.get(START, {}).values()
        routed = any(not branch.ends or node in branch.ends.values() for branch in branches)
        return routed or (START, node) in self.graph.builder.edges

    def waits(self, node: str) -> bool:
        """Whether a transfer to this node can stay pending while others run."""
        builder = self.graph.builder
        return builder.nodes[node].defer or any(end == node for _, end in builder.waiting_edges)

    @contextmanager
    def step(self, subject: str) -> Iterator[None]:
        way_out = "Start a new thread" if subject == EDITOR else _REOPEN
        with self.enforcement.own_step(subject), advising(way_out):
            yield


def own_plan(graph: Graph) -> Plan | None:
    """The plan of a graph that was itself given to `guard`."""
    return getattr(graph.nodes[START].node, "plan", None)


def inherited_plan(graph: Graph, config: RunnableConfig) -> Plan | None:
    """A subgraph may serve in several places, so its plan comes with each call."""
    plan: Plan | None = config.get("configurable", {}).get(SUBGRAPH_PLAN)
    return plan if plan and plan.graph.builder is graph.builder else None
