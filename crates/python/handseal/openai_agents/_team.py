"""The settings that runs share, and the transfers that an agent's definition allows."""

from collections.abc import Iterator, Mapping
from typing import Any

from agents import Agent, FunctionTool, Handoff

from .._adapter import Enforcement, Mode, Roster, near_miss
from .._hashed import Keep
from .._home import Home


class Team:
    """Who signs for each of the SDK's agents, and what a refusal does."""

    def __init__(
        self, home: Home, agents: Mapping[str, str] | None, keep: Keep, mode: Mode
    ) -> None:
        self.home, self.keep, self.roster = home, keep, Roster(home, agents)
        enforcement = Enforcement(home, "openai-agents", mode)
        self.step, self.warns = enforcement.own_step, enforcement.warns
        self._mapped, self._met = [*(agents or ())], set[str]()

    def check(self, first: Agent[Any], seen: set[int], *, alone: bool = True) -> None:
        """Checks each agent and transfer that `first` leads to, but for the agents in `seen`.

        Unless `alone`, an agent that leads nowhere needs no key.
        """
        edges: list[tuple[str, str]] = []
        waiting = [first]
        while waiting:
            if id(agent := waiting.pop()) not in seen:
                seen.add(id(agent))
                for receiver in _receivers(agent):
                    edges.append((agent.name, receiver.name))
                    waiting.append(receiver)
        names = ([first.name] if alone else []) + [name for edge in edges for name in edge]
        with self.step(first.name):
            self._check_spelling(names)
        with self.step(first.name):
            self.roster.add(names, dict.fromkeys(edges))

    def _check_spelling(self, names: list[str]) -> None:
        """A name that is close to none may be that of an agent which a later run leads to."""
        self._met.update(name for name in names if name in self._mapped)
        unmet = [name for name in self._mapped if name not in self._met]
        if near := near_miss(unmet, [name for name in names if name not in self._mapped]):
            raise ValueError(
                f'the run has no such agent: {near[0]}. Write "{near[1]}" in agents= if you meant '
                "that, or map both names if they are two agents"
            )


def _receivers(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    # The SDK has no public way from a `Handoff` or a tool to its agent. A `Handoff` that was not
    # made by `handoff()` picks its agent when it is called, and is checked then.
    for handoff in agent.handoffs:
        target: object = handoff
        if isinstance(handoff, Handoff):
            target = handoff.is_enabled and handoff._agent_ref and handoff._agent_ref()
        if isinstance(target, Agent):
            yield target
    for tool in agent.tools:
        if isinstance(tool, FunctionTool) and tool.is_enabled and (receiver := tool_agent(tool)):
            yield receiver


def tool_agent(tool: object) -> Agent[Any] | None:
    """The agent behind a tool that `Agent.as_tool` made."""
    agent = tool._agent_instance if isinstance(tool, FunctionTool) else None
    return agent if isinstance(agent, Agent) else None


def is_handoff(item: Mapping[str, Any], agent: Agent[Any]) -> bool:
    """Whether this item of the agent's output calls one of its handoffs."""
    return item.get("type") == "function_call" and any(
        item["name"]
        == (each.tool_name if isinstance(each, Handoff) else Handoff.default_tool_name(each))
        for each in agent.handoffs
    )
