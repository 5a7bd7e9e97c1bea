"""Whose name each node signs with, and who can hand work to whom."""

import re
from collections.abc import Iterator, Mapping

from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel
from langgraph.pregel._utils import get_function_nonlocals

from .._adapter import Roster
from .._errors import Refused
from .._home import Home
from ._plan import Graph

_UNNAMED = "LangGraph"
# The nodes that `create_agent` and `create_react_agent` make.
_MODELS = "agent", "model"
_PARTS = re.compile(
    r"agent|model|tools|(pre|post)_model_hook|generate_structured_response"
    r"|.+\.(before|after)_(agent|model)"
)


def nodes(graph: Graph) -> list[str]:
    """An error handler is left out, as it signs for the node that failed."""
    return [name for name, node in graph.builder.nodes.items() if not node.is_error_handler]


def signers(graph: Graph, home: Home, agents: Mapping[str, str]) -> dict[str, str]:
    """The name that each node signs with. A part of an agent takes the agent's."""
    names = {node: node for node in nodes(graph)}
    owners: dict[str, str] = {}
    if (models := [*filter(names.get, _MODELS)]) and all(map(_PARTS.fullmatch, names)):
        owners = dict.fromkeys(names, agent_name(graph.get_name(), models[0]))
    for node in tools(graph):
        callers = [end for start, end in graph.builder.edges if start == node and end in names]
        if len(callers) == 1:
            owners.setdefault(node, callers[0])
    for node, owner in owners.items():
        if node not in agents and not _is_agent(home, node):
            names[node] = owner
    return names


def _is_agent(home: Home, name: str) -> bool:
    try:
        Roster(home, None).add([name])
    except Refused:
        return False
    return True


def tools(graph: Graph) -> dict[str, list[BaseTool]]:
    """The tools of each `ToolNode`."""
    return {
        name: list(found.values())
        for name in nodes(graph)
        if (found := getattr(graph.nodes[name].bound, "tools_by_name", None))
    }


def agent_name(graph_name: str, if_unnamed: str) -> str:
    return if_unnamed if graph_name == _UNNAMED else graph_name


def edges(graph: Graph, names: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The pairs of names that the graph declares, or that its tools' source shows."""
    builder = graph.builder
    pairs = sorted(builder.edges)
    pairs += [(start, end) for starts, end in builder.waiting_edges for start in starts]
    pairs += [(start, end) for start, node in builder.nodes.items() for end in node.ends or ()]
    for start, branches in builder.branches.items():
        pairs += [(start, end) for each in branches.values() for end in (each.ends or {}).values()]
    yield from ((names[start], names[end]) for start, end in pairs if {start, end} <= names.keys())
    for node, found in tools(graph).items():
        for tool in found:
            function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
            for used in get_function_nonlocals(function) if function else ():
                if isinstance(called := getattr(used, "__self__", used), Pregel):
                    yield names[node], agent_name(called.get_name(), tool.name)
