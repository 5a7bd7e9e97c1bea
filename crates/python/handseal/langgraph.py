"""Each transfer between a graph's nodes as a signed handoff. It needs the extra `langgraph`.

LangGraph has no hook for a transfer, so each compiled node is wrapped together with its edges. A
node that finishes leaves a *slip* for each node that it routes to, in a channel of its own that
is checkpointed with the state. A node runs only on slips that match what it is about to be given.

A node that runs beside others cannot know the state that will follow. It signs its *turn* instead,
and the receiver checks that the state is what the turns of the last step add up to.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._config import patch_configurable, recast_checkpoint_ns
from langgraph._internal._constants import CONF, CONFIG_KEY_READ, CONFIG_KEY_SEND, PUSH, TASKS
from langgraph._internal._typing import MISSING
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, LastValue, UntrackedValue
from langgraph.constants import START
from langgraph.errors import ParentCommand
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._algo import task_path_str
from langgraph.pregel._read import PregelNode
from langgraph.types import Send

from ._agent import Agent
from ._canonical import canonical, derived_id, plain, sha256
from ._errors import Refused
from ._hashed import Hashed, Keep, discard
from ._home import Home

__all__ = ["guard"]

_SLIPS = "handseal-langgraph-v1"
_TURNS = f"{_SLIPS}-turns"
_SNAPSHOT = f"{_SLIPS}-snapshot"
_REDUCERS = BinaryOperatorAggregate, DeltaChannel
_Graph = TypeVar("_Graph", bound=CompiledStateGraph[Any, Any, Any, Any])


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
    for channel in _SLIPS, _TURNS:
        graph.channels[channel] = BinaryOperatorAggregate(dict, _merge)
    graph.channels[_SNAPSHOT] = _PerStep(dict)
    for name, node in graph.nodes.items():
        node.node = _GuardedNode(plan, name, node)
    return graph


def _tracked(channels: Mapping[str, object]) -> list[str]:
    return [key for key, channel in channels.items() if not isinstance(channel, UntrackedValue)]


class _Slip(TypedDict):
    node: str
    token: str | None
    """None for the graph's own input, which no agent sent."""
    turn: str | None
    """The name of the sender's turn, if that is signed in place of the state."""


class _Turn(TypedDict):
    node: str
    step: int
    order: str
    """Its place among the step's writers."""
    before: dict[str, Any]
    """The values that its writes are merged into."""
    writes: dict[str, list[Any]]
    after: dict[str, str]
    """Each key's hash, unless another node writes to it."""


class _SignedTurn(TypedDict):
    turn: _Turn
    token: str
    """A request or a result that covers the turn, together with `rest`."""
    rest: dict[str, Any]


class _PerStep(UntrackedValue[dict[str, Any]]):
    """A dict in memory that one step's nodes share."""

    def __init__(self, typ: Any, guard: bool = True) -> None:
        super().__init__(typ, guard)
        self.value = {}

    def update(self, values: Sequence[dict[str, Any]]) -> bool:
        self.value = {}
        return False


def _merge(entries: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return {name: entry for name, entry in (entries | changes).items() if entry is not None}


def _plain(value: object) -> object:
    # `add_messages` makes up ids, and other ones each time that it is asked.
    if isinstance(value, BaseMessage) and not isinstance(value, RemoveMessage):
        return {name: field for name, field in value if name != "id"}
    return plain(value)


def _digests(state: dict[str, Any]) -> dict[str, str]:
    return {key: sha256(canonical(value, _plain)) for key, value in state.items()}


def _stable(write: object, value: object) -> object:
    """A copy to checkpoint. That turns tuples into lists, and so `(role, text)` into two messages."""
    match write, value:
        case tuple([str(), _]), [BaseMessage(), *_]:
            return [deepcopy(write)]
    return deepcopy(write)


def _covering(address: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    """The target of a `Send` is not given the state, but the nodes after it are."""
    return {"hashes": _digests(state)} if "arg" in address else {"state": state}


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

    def merged(self, key: str, before: dict[str, Any], writes: list[Any]) -> dict[str, Any]:
        """A key as it will be. On copies, since a reducer may change its arguments."""
        kind = self.graph.builder.channels[key]
        channel = kind.from_checkpoint(deepcopy(before[key]) if key in before else MISSING)
        channel.update(deepcopy(writes))
        return {key: channel.get()} if channel.is_available() else {}

    def adds_up(self, turns: list[_Turn], state: dict[str, Any]) -> bool:
        """Whether these turns of one step lead to `state`."""
        turns, found = sorted(turns, key=lambda t: t["order"]), _digests(state)
        for key in self.keys:
            writers = [turn for turn in turns if key in turn["writes"]]
            expected = [turn["after"] for turn in writers or turns]
            if len(writers) > 1:
                writes = [write for turn in writers for write in turn["writes"][key]]
                expected = [_digests(self.merged(key, writers[0]["before"], writes))]
            if all(digests.get(key) != found.get(key) for digests in expected):
                return False
        return True


class _Run:
    """One attempt at one node: the check before it, and the signing after it."""

    def __init__(self, plan: _Plan, node: str, given: Any, config: RunnableConfig) -> None:
        self._plan, self._node, self.input = plan, node, given
        self._read, self._send = config[CONF][CONFIG_KEY_READ], config[CONF][CONFIG_KEY_SEND]
        self._step, self._path = (config["metadata"][f"langgraph_{n}"] for n in ("step", "path"))
        # Unlike the attempt, this stays the same on a retry and on a resume.
        self._task_id = config[CONF]["checkpoint_ns"]
        self._thread = config[CONF].get("thread_id")
        self._writes: list[tuple[str, Any]] = []
        self._slips: dict[str, _Slip] = self._read(_SLIPS, False)
        self._turns: dict[str, _SignedTurn] = self._read(_TURNS, False)
        self._taken: list[str] = []
        self._handoffs: list[str] = []
        self.config = patch_configurable(config, {CONFIG_KEY_SEND: self._watch})

    def _watch(self, writes: Sequence[tuple[str, Any]]) -> None:
        """Notes what the node and its edges write. A `Send` is held back until it has a slip."""
        self._writes.extend(writes)
        self._send([write for write in writes if write[0] != TASKS])

    def _bytes(self, content: dict[str, Any]) -> bytes:
        thread = self._thread and str(self._thread)
        return canonical({"format": _SLIPS, "thread": thread, **content}, _plain)

    def check(self) -> None:
        slips, address = self._slips, dict[str, Any](node=self._node)
        if self._node == START:
            self._taken = list(slips)
            return
        if self._path[0] != PUSH:
            mine = [name for name in slips if name.startswith("edge:")]
        elif isinstance(self.input, dict) and self.input.keys() == {_SLIPS, "arg"}:
            mine, self.input = [self.input[_SLIPS]], self.input["arg"]
            address["arg"] = self.input
        else:
            mine = []
        self._taken = [name for name in mine if name in slips and slips[name]["node"] == self._node]
        signed = [(token, slips[n]["turn"]) for n in self._taken if (token := slips[n]["token"])]
        if not signed and not (self._taken and self._plan.is_entry(self._node)):
            raise Refused(f'no agent handed this input to the node "{self._node}"', "unsigned")
        if signed:
            self._acknowledge(signed, address)

    def _acknowledge(self, signed: list[tuple[str, str | None]], address: dict[str, Any]) -> None:
        # As the step found it: a sibling, or a failed attempt, may have changed a value in place.
        shared = self._read(_SNAPSHOT, False)
        if not shared:
            shared.setdefault("state", deepcopy(self._read(self._plan.keys, False)))
        state = shared["state"]
        # A state that the turns do not explain is offered as it is, and the ack is refused.
        explained = any(turn in self._turns for _, turn in signed) and self._is_explained(state)
        for token, turn in signed:
            if explained and turn in self._turns:
                task = {"turn": self._turns[turn]["turn"]}
            else:
                task = _covering(address, state)
            self._handoffs.append(self._take(token, self._bytes(address | task)))

    def _is_explained(self, state: dict[str, Any]) -> bool:
        step = max(each["turn"]["step"] for each in self._turns.values())
        last = [each for each in self._turns.values() if each["turn"]["step"] == step]
        turns = {each["turn"]["order"]: each["turn"] for each in last}
        return all(map(self._is_signed, last)) and self._plan.adds_up([*turns.values()], state)

    def _is_signed(self, signed: _SignedTurn) -> bool:
        record, turn = self._plan.home.handoff_record(signed["token"]), signed["turn"]
        digest = sha256(self._bytes(signed["rest"] | {"turn": turn}))
        return (
            record.content_hash == digest and record.author == self._plan.agents[turn["node"]].name
        )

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
        addresses = {f"edge:{self._task_id}:{node}": {"node": node} for node in edges}
        for number, send in enumerate(sends):
            if send.node in plan.agents:
                name = f"send:{self._task_id}:{number}"
                addresses[name] = {"node": send.node, "arg": send.arg}
                send = Send(send.node, {_SLIPS: name, "arg": send.arg}, timeout=send.timeout)
            self._send([(TASKS, send)])
        others = [slip for name, slip in self._slips.items() if name not in slips]
        spent = self._turns.keys() - {slip["turn"] for slip in others}
        turns = dict[str, _SignedTurn | None].fromkeys(spent)
        waits = any(
            channel.startswith("join:") or plan.graph.builder.nodes[node].defer
            for node, channel in edges.items()
        )
        if self._node == START:
            for name, address in addresses.items():
                slips[name] = {"node": address["node"], "token": None, "turn": None}
        elif others or (waits and len(addresses) > 1):
            turns[self._task_id] = self._sign_turn(addresses, slips)
        else:
            writes, _, state = self._outcome()
            for name, address in addresses.items():
                token = self._hand(name, address | _covering(address, state))
                slips[name] = {"node": address["node"], "token": token, "turn": None}
            self.finish({"writes": writes})
        self._send([(_SLIPS, slips), (_TURNS, turns)])

    def _outcome(self) -> tuple[dict[str, list[Any]], dict[str, Any], dict[str, Any]]:
        """This node's writes, what they are merged into, and the state if no other node writes."""
        plan, writes = self._plan, dict[str, list[Any]]()
        for key, value in self._writes:
            if key in plan.keys:
                writes.setdefault(key, []).append(value)
        channels = {key: plan.graph.channels[key] for key in writes}
        before = self._read([k for k in writes if not isinstance(channels[k], LastValue)], False)
        reduced = [key for key in writes if isinstance(channels[key], _REDUCERS)]
        state = self._read([key for key in plan.keys if key not in reduced], True)
        for key in reduced:
            state |= plan.merged(key, before, writes[key])
        return writes, before, state

    def _sign_turn(
        self, addresses: dict[str, dict[str, Any]], slips: dict[str, _Slip | None]
    ) -> _SignedTurn:
        writes, before, state = self._outcome()
        turn: _Turn = {
            "node": self._node,
            "step": self._step,
            "order": task_path_str(self._path),
            "after": _digests(state),
            "before": deepcopy(before),
            "writes": {key: [_stable(w, state.get(key)) for w in writes[key]] for key in writes},
        }
        if not addresses and not self._handoffs:
            # An entry node that hands nothing on has no other record to sign its turn with.
            own = {"node": self._node, "turn": turn}
            self._handoffs.append(self._take(self._hand("own", own), self._bytes(own)))
        proofs: list[tuple[str, dict[str, Any]]] = []
        for name, address in addresses.items():
            token = self._hand(name, address | {"turn": turn})
            slips[name] = {"node": address["node"], "token": token, "turn": self._task_id}
            proofs.append((token, address))
        proofs += [(token, {}) for token in self.finish({"turn": turn})]
        return {"turn": turn, "token": proofs[-1][0], "rest": deepcopy(proofs[-1][1])}

    def _hand(self, name: str, content: dict[str, Any]) -> str:
        task, parent = self._bytes(content), next(iter(self._handoffs), None)
        id = derived_id(self._task_id, name, parent, sha256(task))
        self._plan.keep(Hashed(id, "task", task))
        sender, receiver = self._plan.agents[self._node], self._plan.agents[content["node"]]
        return sender.handoff_request(receiver.name, task, id=id, parent=parent).token

    def finish(self, content: dict[str, Any]) -> list[str]:
        """Signs the result of each handoff that this node took. Returns the tokens."""
        if not self._handoffs:
            return []
        agent, result, tokens = self._plan.agents[self._node], self._bytes(content), []
        for handoff in self._handoffs:
            self._plan.keep(Hashed(handoff, "result", result))
            tokens.append(agent.handoff_result(handoff, result).token)
        return tokens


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
                run.finish({"writes": escape.args[0].update})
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
                await asyncio.to_thread(run.finish, {"writes": escape.args[0].update})
                raise
            for writer in self._writers:
                await writer.ainvoke(escape.args[0], run.config)
        await asyncio.to_thread(run.sign)
        return output

    def _is_for_this_graph(self, escape: ParentCommand, run: _Run) -> bool:
        """A subgraph's command comes as an exception, which LangGraph would apply unsigned."""
        namespace = run.config[CONF]["checkpoint_ns"]
        return escape.args[0].graph in (namespace, recast_checkpoint_ns(namespace), self._name)
