"""Each transfer between a graph's nodes as a signed handoff. It needs the extra `langgraph`.

LangGraph has no hook for a transfer, so each compiled node is wrapped together with its edges. A
node that finishes leaves a *slip* for each node that it routes to, in a channel of its own that
is checkpointed with the state. A node runs only on slips that match what it is about to be given.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._config import patch_configurable, recast_checkpoint_ns
from langgraph._internal._constants import CONF, CONFIG_KEY_READ, CONFIG_KEY_SEND, PUSH, TASKS
from langgraph.channels import BinaryOperatorAggregate, LastValue, UntrackedValue
from langgraph.constants import START
from langgraph.errors import ParentCommand
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._read import PregelNode
from langgraph.types import Send

from ._agent import Agent
from ._canonical import canonical, derived_id, plain, sha256
from ._errors import Refused
from ._hashed import Hashed, Keep, discard
from ._home import Home

__all__ = ["guard"]

_SLIPS = "handseal-langgraph-v1"
_Graph = TypeVar("_Graph", bound=CompiledStateGraph[Any, Any, Any, Any])
_Picks = dict[str, list[str] | None]


def guard(
    graph: _Graph,
    home: Home,
    *,
    agents: Mapping[str, str] | None = None,
    keys: Iterable[str] | None = None,
    keep: Keep = discard,
) -> _Graph:
    """Makes every transfer in a compiled graph a handoff, and returns that graph.

    Each node is the agent of its name, unless `agents` maps it to another. `keys` are the state's
    keys to sign, by default all. A node whose input was not signed for it raises `Refused`.
    """
    builder, agents = graph.builder, agents or {}
    keys = list(keys) if keys is not None else _tracked(builder.channels)
    if _SLIPS in graph.channels:
        raise ValueError("this graph is guarded already")
    if unknown := {*agents} - {*builder.nodes} or {*keys} - {*builder.channels}:
        raise ValueError(f"the graph has no such node or key: {', '.join(sorted(unknown))}")
    for name, node in graph.nodes.items():
        if node.cache_policy or node.is_error_handler:
            raise ValueError(f"{name}: a cache or an error handler would get round the check")
    plan = _Plan(
        graph=graph,
        home=home,
        agents={node: home.agent(agents.get(node, node)) for node in builder.nodes},
        keys=keys,
        keep=keep,
    )
    graph.channels[_SLIPS] = BinaryOperatorAggregate(dict, _merge)
    for name, node in graph.nodes.items():
        node.node = _GuardedNode(plan, name, node)
    return graph


def _tracked(channels: Mapping[str, object]) -> list[str]:
    return [key for key, channel in channels.items() if not isinstance(channel, UntrackedValue)]


class _Slip(TypedDict):
    node: str
    token: str | None
    """None for the graph's own input, which no agent sent."""
    picks: _Picks | None
    """The keys, or a list's items by hash, that are covered if the whole state is not."""


def _merge(slips: dict[str, _Slip], changes: dict[str, _Slip | None]) -> dict[str, _Slip]:
    return {name: slip for name, slip in (slips | changes).items() if slip is not None}


def _plain(value: object) -> object:
    # `add_messages` makes up ids, and other ones each time that it is asked.
    if isinstance(value, BaseMessage) and not isinstance(value, RemoveMessage):
        return {name: field for name, field in value if name != "id"}
    return plain(value)


def _digest(value: object) -> str:
    return sha256(canonical(value, _plain))


def _picked(state: dict[str, Any], picks: _Picks | None) -> dict[str, Any]:
    if picks is None:
        return {"state": state}
    part = {key: state.get(key) for key in picks}
    for key, digests in picks.items():
        if digests is not None and isinstance(items := part[key], list):
            found = {_digest(item): item for item in items}
            part[key] = [found[digest] for digest in digests if digest in found]
    return {"part": part}


@dataclass(frozen=True)
class _Plan:
    graph: CompiledStateGraph[Any, Any, Any, Any]
    home: Home
    agents: dict[str, Agent]
    keys: list[str]
    keep: Keep

    def is_entry(self, node: str) -> bool:
        branches = self.graph.builder.branches.get(START, {}).values()
        routed = any(not branch.ends or node in branch.ends.values() for branch in branches)
        return routed or (START, node) in self.graph.builder.edges


class _Run:
    """One attempt at one node: the check before it, and the signing after it."""

    def __init__(self, plan: _Plan, node: str, given: Any, config: RunnableConfig) -> None:
        self._plan, self._node, self.input = plan, node, given
        self._read, self._send = config[CONF][CONFIG_KEY_READ], config[CONF][CONFIG_KEY_SEND]
        self._is_sent = config["metadata"]["langgraph_path"][0] == PUSH
        # Unlike the attempt, this stays the same on a retry and on a resume.
        self._task_id = config[CONF]["checkpoint_ns"]
        self._thread = config[CONF].get("thread_id")
        self._writes: list[tuple[str, Any]] = []
        self._taken: list[str] = []
        self._handoffs: list[str] = []
        self._alone = True
        self.config = patch_configurable(config, {CONFIG_KEY_SEND: self._watch})

    def _watch(self, writes: Sequence[tuple[str, Any]]) -> None:
        """Notes what the node and its edges write. A `Send` is held back until it has a slip."""
        self._writes.extend(writes)
        self._send([write for write in writes if write[0] != TASKS])

    def _task(self, node: str, content: dict[str, Any]) -> bytes:
        thread = self._thread and str(self._thread)
        return canonical({"format": _SLIPS, "thread": thread, "node": node, **content}, _plain)

    def check(self) -> None:
        slips: dict[str, _Slip] = self._read(_SLIPS, False)
        if self._node == START:
            self._taken = list(slips)
            return
        if not self._is_sent:
            mine = [name for name in slips if name.startswith("edge:")]
        elif isinstance(self.input, dict) and self.input.keys() == {_SLIPS, "arg"}:
            mine, self.input = [self.input[_SLIPS]], self.input["arg"]
        else:
            mine = []
        self._taken = [name for name in mine if name in slips and slips[name]["node"] == self._node]
        self._alone = len(self._taken) == len(slips)
        signed = [(token, slips[n]["picks"]) for n in self._taken if (token := slips[n]["token"])]
        if not signed and not (self._taken and self._plan.is_entry(self._node)):
            raise Refused(f'no agent handed this input to the node "{self._node}"', "unsigned")
        state = self._read(self._plan.keys, False)
        for token, picks in signed:
            content = {"arg": self.input} if self._is_sent else _picked(state, picks)
            self._handoffs.append(self._take(token, self._task(self._node, content)))

    def _take(self, token: str, task: bytes) -> str:
        home, agent = self._plan.home, self._plan.agents[self._node]
        ack = agent.handoff_ack(token, task)
        # Work that was finished is being run again, from an old checkpoint: a new handoff.
        while "status" in home.handoff_show(ack.interaction_id):
            again = derived_id(ack.interaction_id, self._task_id)
            home.agent(ack.counterparty).handoff_request(agent.name, task, id=again)
            self._plan.keep(Hashed(again, "task", task))
            ack = agent.handoff_ack(again, task)
        return ack.interaction_id

    def sign(self) -> None:
        plan, slips = self._plan, dict[str, _Slip | None].fromkeys(self._taken)
        sends = [value for channel, value in self._writes if channel == TASKS]
        edges = {
            node: channel
            for channel, _ in self._writes
            for node in plan.graph.trigger_to_nodes.get(channel, ())
        }
        state = self._read(plan.keys, True)
        for node, channel in edges.items():
            # Other nodes may write before the receiver runs, and then its state is not this one.
            waits = channel.startswith("join:") or plan.graph.builder.nodes[node].defer
            is_whole = self._alone and not (waits and len(edges) + len(sends) > 1)
            picks = None if is_whole else self._own_part(state)
            name = f"edge:{self._task_id if self._is_sent else self._node}:{node}"
            slips[name] = self._hand(name, node, _picked(state, picks), picks)
        for number, send in enumerate(sends):
            if send.node in plan.agents:
                name = f"send:{self._task_id}:{number}"
                slips[name] = self._hand(name, send.node, {"arg": send.arg}, None)
                send = Send(send.node, {_SLIPS: name, "arg": send.arg}, timeout=send.timeout)
            self._send([(TASKS, send)])
        self._send([(_SLIPS, slips)])
        self.finish([write for write in self._writes if write[0] in plan.keys])

    def _own_part(self, state: dict[str, Any]) -> _Picks:
        """What this node wrote, as far as that can be told apart after a merge."""
        picks: _Picks = {}
        for key in state.keys() & {channel for channel, _ in self._writes}:
            if isinstance(self._plan.graph.channels[key], LastValue):
                picks[key] = None
            elif isinstance(state[key], list):
                picks[key] = [_digest(item) for item in state[key]]
        return picks

    def _hand(self, name: str, node: str, content: dict[str, Any], picks: _Picks | None) -> _Slip:
        if self._node == START:
            return {"node": node, "token": None, "picks": None}
        task, parent = self._task(node, content), next(iter(self._handoffs), None)
        id = derived_id(self._task_id, name, parent, sha256(task))
        self._plan.keep(Hashed(id, "task", task))
        sender, receiver = self._plan.agents[self._node], self._plan.agents[node]
        request = sender.handoff_request(receiver.name, task, id=id, parent=parent)
        return {"node": node, "token": request.token, "picks": picks}

    def finish(self, writes: object) -> None:
        for handoff in self._handoffs:
            result = canonical({"format": _SLIPS, "writes": writes}, _plain)
            self._plan.keep(Hashed(handoff, "result", result))
            self._plan.agents[self._node].handoff_result(handoff, result)


class _GuardedNode(Runnable[Any, Any]):
    """A node and its edges. An error or an interrupt signs nothing, as the node may run again."""

    def __init__(self, plan: _Plan, name: str, node: PregelNode) -> None:
        assert node.node is not None, "every node of a StateGraph has writers"
        self._plan, self._name, self._inner, self._writers = plan, name, node.node, node.writers

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        run, output = _Run(self._plan, self._name, input, config or {}), None
        run.check()
        try:
            output = self._inner.invoke(run.input, run.config, **kwargs)
        except ParentCommand as escape:
            if not self._is_for_this_graph(escape, run):
                run.finish(escape.args[0].update)
                raise
            for writer in self._writers:
                writer.invoke(escape.args[0], run.config)
        run.sign()
        return output

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        run, output = _Run(self._plan, self._name, input, config or {}), None
        await asyncio.to_thread(run.check)
        try:
            output = await self._inner.ainvoke(run.input, run.config, **kwargs)
        except ParentCommand as escape:
            if not self._is_for_this_graph(escape, run):
                await asyncio.to_thread(run.finish, escape.args[0].update)
                raise
            for writer in self._writers:
                await writer.ainvoke(escape.args[0], run.config)
        await asyncio.to_thread(run.sign)
        return output

    def _is_for_this_graph(self, escape: ParentCommand, run: _Run) -> bool:
        """A subgraph's command comes as an exception, which LangGraph would apply unsigned."""
        namespace = run.config[CONF]["checkpoint_ns"]
        return escape.args[0].graph in (namespace, recast_checkpoint_ns(namespace), self._name)
