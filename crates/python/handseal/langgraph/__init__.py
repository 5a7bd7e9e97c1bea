"""Each transfer between a graph's nodes as a signed handoff. It needs the extra `langgraph`."""

from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from langgraph.channels import BinaryOperatorAggregate, UntrackedValue
from langgraph.graph.state import CompiledStateGraph

from .._adapter import Enforcement, Mode, Roster, near_miss
from .._evidence import one_or_more
from .._hashed import Keep, discard
from .._home import Home
from . import _names
from ._cache import cached
from ._edits import editable
from ._node import GuardedNode
from ._plan import EDITOR, Graph, Plan, own_plan
from ._transfers import PENDING, SALT, SNAPSHOT, TURNS, StepCache, merge

__all__ = ["guard"]

_Graph = TypeVar("_Graph", bound=Graph)


def guard(
    graph: _Graph,
    home: Home,
    *,
    agents: Mapping[str, str] | None = None,
    editor: str | None = None,
    keys: str | Iterable[str] | None = None,
    keep: Keep = discard,
    mode: Mode = "enforce",
) -> _Graph:
    """Makes every transfer in a compiled graph a handoff, and returns that graph.

    Each node is the agent of its name, unless `agents` maps it to another. `editor` is the agent
    that signs for a person who edits a thread. `keys` are the state's keys to sign, by default all.
    A node whose input was not signed for it raises `Refused`, unless `mode` is `"warn"`.
    """
    if not isinstance(graph, CompiledStateGraph):
        raise TypeError(f"guard takes what StateGraph.compile() gives, not {type(graph).__name__}")
    if own_plan(graph):
        raise ValueError("this graph is guarded already")
    agents, tracked = dict(agents or {}), _tracked(graph)
    if keys is None:
        keys = tracked
    elif not (keys := one_or_more(keys)):
        raise ValueError("keys is empty, so no state would be signed. Leave it out to sign all")
    left_out = {*tracked} - {*keys}
    roster = Roster(home, agents | ({EDITOR: editor} if editor else {}))
    enforcement = Enforcement(home, "langgraph", mode)
    plans: list[Plan] = []

    def make_plan(graph: Graph, names: dict[str, str], keys: list[str]) -> Plan:
        plan = Plan(graph, home, roster, enforcement, names, keys, keep, bool(editor))
        plans.append(plan)
        for node, subgraph in graph.get_subgraphs():
            if isinstance(subgraph, CompiledStateGraph) and node in names:
                plan.subgraphs[node] = own_plan(subgraph) or make_plan(
                    subgraph,
                    dict.fromkeys(_names.nodes(subgraph), names[node]),
                    [key for key in _tracked(subgraph) if key not in left_out],
                )
        return plan

    plan = make_plan(graph, _names.signers(graph, home, agents), keys)
    edges = [edge for each in plans for edge in _names.edges(each.graph, each.names)]
    names = [*plan.names.values(), *(name for edge in edges for name in edge)]
    tools = [
        tool.name for each in plans for found in _names.tools(each.graph).values() for tool in found
    ]
    known = {*plan.names, *names, *tools, graph.get_name()}
    # A tool may call a sub-agent that only shows when it runs, and `agents` may name that.
    _check_spelling(agents, known, allow_others=bool(tools))
    _check_spelling(keys, graph.builder.channels)
    with plan.step(graph.get_name()):
        roster.add([*names, *agents, *([EDITOR] if editor else [])], dict.fromkeys(edges))
    for each in plans:
        _wrap(each.graph)
    for node in graph.nodes.values():
        assert isinstance(node.node, GuardedNode), "the graph has been wrapped"
        node.node.plan = plan
    return graph


def _check_spelling(
    given: Collection[str], known: Collection[str], allow_others: bool = False
) -> None:
    problem = "the graph has no such node or key"
    if near := near_miss(given, known):
        raise ValueError(f'{problem}: {near[0]}. Write "{near[1]}" if you meant that')
    if not allow_others and (unknown := [name for name in given if name not in known]):
        raise ValueError(f"{problem}: {unknown[0]}")


def _tracked(graph: Graph) -> list[str]:
    channels = graph.builder.channels
    return [key for key in channels if not isinstance(channels[key], UntrackedValue)]


def _wrap(graph: Graph) -> None:
    """Prepares a graph for a plan. A subgraph that runs without one runs unchanged."""
    for channel in PENDING, TURNS:
        graph.channels[channel] = BinaryOperatorAggregate(dict, merge)
    graph.channels[SALT] = BinaryOperatorAggregate(str, lambda old, new: new)
    graph.channels[SNAPSHOT] = StepCache(dict)
    graph.__class__ = editable(type(graph))
    for name, node in graph.nodes.items():
        if not isinstance(node.node, GuardedNode):
            node.node = GuardedNode(graph, name, cached(graph, name, node))
