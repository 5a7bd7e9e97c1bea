"""The signed transfers that are checkpointed beside a state, and the handoffs behind them.

A node that finishes leaves a *transfer* for each node that it routes to. A node runs only on
transfers that match what it is about to be given.

A node that runs beside others cannot know the state that will follow. It signs its *turn* instead,
and the receiver checks that the state is what the turns of the last step add up to.

A task or a result is a JSON object with the `format`, the `thread` and what is signed. The format
is version 3 if the thread has a salt, so a salt cannot be removed unnoticed.
"""

import operator
import secrets
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any, Literal, NamedTuple, NotRequired, TypeAlias, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import patch_configurable
from langgraph._internal._constants import CONF, CONFIG_KEY_SEND, TASKS
from langgraph._internal._typing import MISSING
from langgraph.channels import BinaryOperatorAggregate, UntrackedValue
from langgraph.graph import add_messages
from langgraph.types import Send

from .._agent import Agent
from .._canonical import derived_id
from .._errors import Refused
from .._hashed import Hashed, discard
from .._records import Digest, Record
from .._stopped import cancel_onward, check_not_stopped, reason
from .._summaries import HandoffDetails
from ._memo import Memo, Pieces
from ._plan import Plan
from ._values import Encoded, Encoder, joined

_V1, _V3 = "handseal-langgraph-v1", "handseal-langgraph-v3"
PENDING, TURNS, SNAPSHOT, SALT = _V1, f"{_V1}-turns", f"{_V1}-snapshot", f"{_V3}-salt"

_SPARE_ITEMS = add_messages, operator.add
"""Reducers that leave a list's items as they are, but for missing ids, which are not signed."""

SUPERSEDED = "superseded by an edit of the thread"

Writes: TypeAlias = Sequence[tuple[str, Any]]
Address: TypeAlias = dict[str, Any]
"""The `node` that a transfer goes to and, for a `Send`, its `arg`."""


class Transfer(TypedDict):
    node: str
    token: str | None
    """None for the graph's own input, which no agent sent."""
    turn: str | None
    """The name of the sender's turn, if that is signed in place of the state."""


class Turn(TypedDict):
    node: str
    step: int
    order: str
    """Its place among the step's writers."""
    before: dict[str, Any]
    """The values that its writes are merged into."""
    writes: dict[str, list[Any]]
    after: dict[str, str]
    """Each key's hash, unless another node writes to it."""
    edit: NotRequired[dict[str, list[Any]]]
    """What an editor wrote. It is in `before` and `after` already."""


class SignedTurn(TypedDict):
    turn: Turn
    token: str
    """A request or a result that covers the turn, together with `rest`."""
    rest: dict[str, Any]


class Content(NamedTuple):
    """A task or a result."""

    pieces: Pieces
    sha256: str


class StepCache(UntrackedValue[dict[str, Any]]):
    """A dict in memory that one step's nodes share. Only its `memo` lasts for the whole run."""

    def __init__(self, typ: Any, guard: bool = True) -> None:
        super().__init__(typ, guard)
        self.value = {"memo": Memo()}

    def update(self, values: Sequence[dict[str, Any]]) -> bool:
        self.value = {"memo": self.value["memo"]}
        return False


def merge(entries: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """None removes an entry. Changes go last, so transfers keep the order of their `Send`s."""
    kept = {name: entry for name, entry in entries.items() if name not in changes}
    return kept | {name: entry for name, entry in changes.items() if entry is not None}


def recording(config: RunnableConfig, record: list[tuple[str, Any]]) -> RunnableConfig:
    """The config, with each write that is made under it also added to `record`."""

    def send(writes: Writes) -> None:
        record.extend(writes)
        config[CONF][CONFIG_KEY_SEND](writes)

    return patch_configurable(config, {CONFIG_KEY_SEND: send})


def unwrapped(arg: Any) -> tuple[str | None, Any]:
    """A `Send` of version 1 holds its transfer's name around its argument."""
    if isinstance(arg, dict) and arg.keys() == {_V1, "arg"}:
        return arg[_V1], arg["arg"]
    return None, arg


def as_input(address: Address) -> Transfer:
    return {"node": address["node"], "token": None, "turn": None}


def unsigned(node: str) -> Refused:
    return Refused(f'no agent handed this input to the node "{node}"', "unsigned")


class Transfers:
    """One checkpoint's transfers. `read` gives those of the named channels that have a value."""

    def __init__(
        self, plan: Plan, read: Callable[[list[str]], dict[str, Any]], thread: object, scope: str
    ) -> None:
        self.plan, self.read, self._thread = plan, read, thread and str(thread)
        self.scope = scope
        """Tells this signer's handoffs from all others, and stays the same on a retry."""
        stored = read([PENDING, TURNS, SALT, SNAPSHOT, TASKS])
        self.pending: dict[str, Transfer] = stored[PENDING]
        self.turns: dict[str, SignedTurn] = stored[TURNS]
        self.sends: list[Send] = stored.get(TASKS, [])
        self.step_cache: dict[str, Any] = stored[SNAPSHOT]
        self.encoder = Encoder(stored[SALT], self.step_cache["memo"])
        self.record: Callable[[str], Record] = self._record
        """Checks a token, and gives its record."""
        self._explains: bool | None = None

    def _record(self, token: str) -> Record:
        try:
            return self.plan.home.handoff_record(token)
        except Refused as refusal:
            # A prune takes a branch that has ended. Its signature was checked before its date.
            if refusal.code != "stale":
                raise
            return Record.claimed_by(token)

    def add_salt(self) -> Writes:
        """Only for a signer that no other signs beside."""
        if self.encoder.salt:
            return []
        self.encoder = Encoder(secrets.token_hex(32), self.encoder.memo)
        return [(SALT, self.encoder.salt)]

    def state(self) -> Encoded:
        return self.encoder.state(self.read(self.plan.keys))

    def by_key(self, writes: Writes) -> dict[str, list[Any]]:
        grouped = dict[str, list[Any]]()
        for key, value in writes:
            if key in self.plan.keys:
                grouped.setdefault(key, []).append(value)
        return grouped

    def merged(self, key: str, before: dict[str, Any], writes: list[Any]) -> dict[str, Any]:
        """A key as it will be. On copies, since a reducer may change its arguments."""
        kind = self.plan.graph.builder.channels[key]
        start = before.get(key, MISSING)
        if type(start) is list and getattr(kind, "operator", None) in _SPARE_ITEMS:
            start = start.copy()
        elif key in before:
            start = copied(key, start)
        channel = kind.from_checkpoint(start)
        channel.update(copied(key, writes))
        return {key: channel.get()} if channel.is_available() else {}

    def check_reducers(self, writes: Writes) -> None:
        """Tries each key's first write twice. Its receiver could only report a changed state."""
        for key, values in self.by_key(writes).items():
            reduces = isinstance(self.plan.graph.channels[key], BinaryOperatorAggregate)
            if reduces and key not in self.plan.repeatable:
                before, hashes = self.read([key]), self.encoder.hashes
                first, second = (hashes(self.merged(key, before, values)) for _ in range(2))
                if first != second:
                    raise Refused(
                        f'the key "{key}": its reducer gives another value each time, which cannot '
                        "be signed. Make ids and times in the node, or leave the key out of keys=",
                        "malformed",
                    )
                self.plan.repeatable.add(key)

    def routes(self, writes: Writes) -> dict[str, Address]:
        """The transfers that these writes call for, by name."""
        routes: dict[str, Address] = {}
        for number, (channel, value) in enumerate(writes):
            if channel == TASKS and value.node in self.plan.names:
                routes[f"send:{self.scope}:{number}"] = self._address(value.node, value.arg)
            for node in self.plan.graph.trigger_to_nodes.get(channel, ()):
                routes[f"edge:{self.scope}:{node}"] = {"node": node}
        return routes

    def _address(self, node: str, arg: Any) -> Address:
        if isinstance(arg, dict):
            # A checkpoint leaves these out.
            channels = self.plan.graph.channels
            arg = {k: v for k, v in arg.items() if not isinstance(channels.get(k), UntrackedValue)}
        return {"node": node, "arg": arg}

    def by_edge(self, node: str) -> dict[str, Address]:
        return {name: {"node": node} for name in self._pending_for(node, "edge:")}

    def by_send(self, index: int) -> dict[str, Address]:
        """The transfer of the step's `Send` with this index, if it has one."""
        send = self.sends[index]
        names, (name, arg) = self._pending_for(send.node, "send:"), unwrapped(send.arg)
        if name:
            return {name: {"node": send.node, "arg": arg}} if name in names else {}
        place = sum(other.node == send.node for other in self.sends[:index])
        return {name: self._address(send.node, arg) for name in names[place : place + 1]}

    def _pending_for(self, node: str, kind: str) -> list[str]:
        return [
            n for n, each in self.pending.items() if each["node"] == node and n.startswith(kind)
        ]

    def content(self, members: dict[str, Any], **encoded: Pieces) -> Content:
        header = {"format": _V3 if self.encoder.salt else _V1, "thread": self._thread}
        pieces = joined(self.encoder.members(header | members) | encoded)
        # What a node is handed starts as its last task did, and is hashed at both ends.
        kind = members.get("node"), *encoded
        return Content(pieces, self.encoder.memo.sha256(kind, pieces))

    def result(self, writes: Any) -> Content:
        """A node's writes. A dict goes key by key, so that an error names the key."""
        if isinstance(writes, dict):
            return self.content({}, writes=joined(self.encoder.members(writes)))
        return self.content({"writes": writes})

    def covering(self, address: Address, state: Encoded) -> Content:
        """The target of a `Send` is not given the state, but the nodes after it are."""
        if "arg" in address:
            return self.content(address | {"hashes": self.encoder.digests(state)})
        return self.content(address, state=joined(state))

    def task(self, name: str, address: Address, state: Encoded) -> Content:
        """What a transfer must have signed. A state that turns do not explain is offered as it is."""
        turn = self.pending[name]["turn"]
        if turn in self.turns and self.explains(state):
            return self.content(address | {"turn": self.turns[turn]["turn"]})
        return self.covering(address, state)

    def explains(self, state: Encoded) -> bool:
        """Whether the last step's turns are signed, and lead to the checkpoint's `state`."""
        if self._explains is None:
            step = max(each["turn"]["step"] for each in self.turns.values())
            last = [each for each in self.turns.values() if each["turn"]["step"] == step]
            turns = {each["turn"]["order"]: each["turn"] for each in last}.values()
            self._explains = all(map(self._is_signed, last)) and self._adds_up(turns, state)
        return self._explains

    def _is_signed(self, signed: SignedTurn) -> bool:
        record, turn = self.record(signed["token"]), signed["turn"]
        digest = self.content(signed["rest"] | {"turn": turn}).sha256
        return record.content_hash == digest and record.author == self.plan.agent(turn["node"]).name

    def _adds_up(self, turns: Iterable[Turn], state: Encoded) -> bool:
        turns, found = sorted(turns, key=lambda turn: turn["order"]), self.encoder.digests(state)
        for key in self.plan.keys:
            writers = [turn for turn in turns if key in turn["writes"]]
            expected = [turn["after"] for turn in writers or turns]
            if len(writers) > 1:
                writes = [write for turn in writers for write in turn["writes"][key]]
                merged = self.merged(key, writers[0]["before"], writes)
                expected = [self.encoder.hashes(merged)]
            if all(hashes.get(key) != found.get(key) for hashes in expected):
                return False
        return True

    def _kept(self, handoff: str, kind: Literal["task", "result"], content: Content) -> Digest:
        if self.plan.keep is not discard:
            self.plan.keep(Hashed(handoff, kind, b"".join(content.pieces)))
        return Digest(content.sha256)

    def request(
        self, sender: Agent, to: Agent, name: str, task: Content, parent: str | None
    ) -> str:
        id = derived_id(self.scope, name, parent, task.sha256)
        return sender._request(to.name, self._kept(id, "task", task), id, parent).token

    def acknowledge(self, agent: Agent, handoff: str, task: Content) -> str:
        """Returns the handoff's id. Work that has a result and is run again is a new handoff."""
        home = self.plan.home
        while True:
            try:
                ack = agent._answer("ack", handoff, Digest(task.sha256))
                details = home.handoff_show(ack.interaction_id)
            except Refused:
                request = home.handoff_record(handoff)
                details = home.handoff_show(request)
                if request.content_hash != task.sha256 or details["state"] != "cancelled":
                    raise
            if "status" not in details and not _is_superseded(details):
                # An ack can be repeated after a cancel.
                check_not_stopped(details)
                return details["interaction_id"]
            again = derived_id(details["interaction_id"], self.scope)
            digest = self._kept(again, "task", task)
            handoff = home.agent(details["from"])._request(agent.name, digest, again).token

    def finish(self, agent: Agent, handoff: str, result: Content, failed: bool = False) -> str:
        digest = self._kept(handoff, "result", result)
        try:
            return agent._answer("failed" if failed else "done", handoff, digest).token
        except Refused:
            if not self.plan.enforcement.warns:
                cancel_onward(agent, handoff)
            raise

    def sign_turn(
        self, turn: Turn, routes: dict[str, Address], taken: list[str], failed: bool = False
    ) -> tuple[dict[str, Transfer], SignedTurn]:
        """Hands a turn to each of `routes`, and signs it as the result of the handoffs `taken`."""
        agent, parent = self.plan.agent(turn["node"]), next(iter(taken), None)
        transfers, proofs = dict[str, Transfer](), list[tuple[str, Address]]()
        if not routes and not taken:
            # It has no other record to sign its turn with.
            task = self.content({"node": turn["node"], "turn": turn})
            taken = [self.acknowledge(agent, self.request(agent, agent, "own", task, None), task)]
        for name, address in routes.items():
            task = self.content(address | {"turn": turn})
            token = self.request(agent, self.plan.agent(address["node"]), name, task, parent)
            transfers[name] = {"node": address["node"], "token": token, "turn": self.scope}
            proofs.append((token, address))
        for handoff in taken:
            proofs.append((self.finish(agent, handoff, self.content({"turn": turn}), failed), {}))
        return transfers, {"turn": turn, "token": proofs[-1][0], "rest": deepcopy(proofs[-1][1])}


def _is_superseded(details: HandoffDetails) -> bool:
    return details["state"] == "cancelled" and reason(details) == SUPERSEDED


def copied(key: str, value: Any) -> Any:
    try:
        return deepcopy(value)
    except TypeError as error:
        raise Refused(f'the key "{key}": a value cannot be signed: {error}', "malformed") from error
