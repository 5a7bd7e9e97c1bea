"""The check before a node, and the signing after it.

LangGraph has no hook for a transfer, so each compiled node is wrapped together with its edges.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from copy import copy
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._config import patch_configurable, recast_checkpoint_ns
from langgraph._internal._constants import (
    CONF,
    CONFIG_KEY_NODE_ERROR,
    CONFIG_KEY_READ,
    CONFIG_KEY_RESUMING,
    CONFIG_KEY_SEND,
    PUSH,
)
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, LastValue
from langgraph.constants import START
from langgraph.errors import ParentCommand
from langgraph.pregel._algo import task_path_str
from langgraph.types import Command

from .._errors import Error
from ._editor import no_editor
from ._edits import COMMAND
from ._plan import EDITOR, SUBGRAPH_PLAN, Graph, Plan, inherited_plan
from ._text import check_written, given_token_texts, state_token_texts
from ._tools import SubAgents
from ._transfers import (
    PENDING,
    TURNS,
    Address,
    Transfer,
    Transfers,
    Turn,
    as_input,
    copied,
    recording,
    unsigned,
    unwrapped,
)

T = TypeVar("T")


class GuardedNode(Runnable[Any, Any]):
    """A node and its edges. An error or an interrupt signs nothing, as the node may run again."""

    def __init__(self, graph: Graph, name: str, inner: Runnable[Any, Any]) -> None:
        self.plan: Plan | None = None
        self._graph, self._node, self._inner = graph, name, inner
        self._writers = graph.nodes[name].flat_writers

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._guarding(input, config or {}) as arguments:
            return self._inner.invoke(*arguments, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async with self._aguarding(input, config or {}) as arguments:
            return await self._inner.ainvoke(*arguments, **kwargs)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async with self._aguarding(input, config or {}) as arguments:
            async for chunk in self._inner.astream(*arguments, **kwargs):
                yield chunk

    def _attempt(self, input: Any, config: RunnableConfig) -> "_Attempt | None":
        plan = self.plan or inherited_plan(self._graph, config)
        return _Attempt(plan, self._node, input, config) if plan else None

    @contextmanager
    def _guarding(self, input: Any, config: RunnableConfig) -> Iterator[tuple[Any, RunnableConfig]]:
        if not (attempt := self._attempt(input, config)):
            yield input, config
            return
        attempt.check()
        try:
            yield attempt.input, attempt.config
        except ParentCommand as escape:
            if not self._is_for_this_graph(command := escape.args[0], config):
                attempt.leave(command)
                raise
            for writer in self._writers:
                writer.invoke(command, attempt.config)
        attempt.sign()

    @asynccontextmanager
    async def _aguarding(
        self, input: Any, config: RunnableConfig
    ) -> AsyncIterator[tuple[Any, RunnableConfig]]:
        if not (attempt := self._attempt(input, config)):
            yield input, config
            return
        await asyncio.to_thread(attempt.check)
        try:
            yield attempt.input, attempt.config
        except ParentCommand as escape:
            if not self._is_for_this_graph(command := escape.args[0], config):
                await asyncio.to_thread(attempt.leave, command)
                raise
            for writer in self._writers:
                await writer.ainvoke(command, attempt.config)
        await asyncio.to_thread(attempt.sign)

    def _is_for_this_graph(self, command: Command[Any], config: RunnableConfig) -> bool:
        """A subgraph's command comes as an exception, which LangGraph would apply unsigned."""
        namespace = config[CONF]["checkpoint_ns"]
        return command.graph in (namespace, recast_checkpoint_ns(namespace), self._node)


class _Attempt:
    """One attempt at one node. An error handler is one more attempt at the node that failed."""

    def __init__(self, plan: Plan, node: str, given: Any, config: RunnableConfig) -> None:
        conf = config[CONF]
        self._read, self._send = conf[CONFIG_KEY_READ], conf[CONFIG_KEY_SEND]
        self._step, self._path = (config["metadata"][f"langgraph_{n}"] for n in ("step", "path"))
        self._failed = plan.graph.nodes[node].is_error_handler
        if self._failed:
            node = conf[CONFIG_KEY_NODE_ERROR].node
            if isinstance(error := conf[CONFIG_KEY_NODE_ERROR].error, Error):
                # A refusal must not become an answer, and LangGraph drops the error that it handled.
                with plan.step(node):
                    raise copy(error) from None
        self._plan, self._node, self.input = plan, node, unwrapped(given)[1]
        self._transfers = Transfers(plan, self._read, conf.get("thread_id"), conf["checkpoint_ns"])
        self._writes: list[tuple[str, Any]] = []
        self._taken: dict[str, Address] = {}
        self._handoffs: list[str] = []
        self._given: set[str] | None = None
        """The texts with role tokens that the node starts from, if it has others to write for."""
        self._sub_agents = SubAgents(self._transfers, node, self._handoffs)
        # A thread of version 1 has no transfers in its subgraphs' checkpoints.
        subgraph = plan.subgraphs.get(node) if self._transfers.encoder.salt else None
        config = recording(self._sub_agents.attach(config), self._writes)
        self.config = patch_configurable(config, {SUBGRAPH_PLAN: subgraph})

    def check(self) -> None:
        plan, transfers = self._plan, self._transfers
        if self._node == START:
            self._taken = {name: {} for name in transfers.pending}
            return
        sent = self._path[0] == PUSH
        self._taken = transfers.by_send(self._path[1]) if sent else transfers.by_edge(self._node)
        tokens = {
            name: token for name in self._taken if (token := transfers.pending[name]["token"])
        }
        with plan.step(self._node):
            if len({plan.agent(node).name for node in plan.names}) > 1:
                memo, values = transfers.encoder.memo, self._read(plan.keys)
                # A retry and an error handler have the same start of their path.
                self._given = self._at_start(
                    repr(self._path[:2]), lambda: given_token_texts(memo, self.input, values)
                )
        with plan.step(self._node):
            if not tokens and not (self._taken and plan.is_entry(self._node)):
                raise unsigned(self._node)
            if not tokens and self.config[CONF].get(CONFIG_KEY_RESUMING):
                # With no ack to sign, it would learn of a revoked key only when it has run.
                plan.home._native.check_signer(plan.agent(self._node).name)
            for name, token in tokens.items():
                state = self._at_start("state", transfers.state)
                task = transfers.task(name, self._taken[name], state)
                self._handoffs.append(transfers.acknowledge(plan.agent(self._node), token, task))

    def _at_start(self, name: str, read: Callable[[], T]) -> T:
        """As the step found it: a sibling, or a failed attempt, may change a value in place."""
        shared: dict[str, T] = self._transfers.step_cache
        return shared[name] if name in shared else shared.setdefault(name, read())

    def leave(self, command: Command[Any]) -> None:
        """Ends with a command to a parent graph, whose own node hands on what it says."""
        with self._plan.step(self._node):
            self._sub_agents.raise_failure()
            self._finish(command.update)

    def sign(self) -> None:
        transfers = self._transfers
        routes = transfers.routes(self._writes)
        others = [each for name, each in transfers.pending.items() if name not in self._taken]
        needed = {each["turn"] for each in others}
        spent = [
            name
            for name, signed in transfers.turns.items()
            if name not in needed and not (others and signed["turn"]["step"] == self._step)
        ]
        self._send([(PENDING, dict.fromkeys(self._taken)), (TURNS, dict.fromkeys(spent))])
        try:
            if self._given is not None and (routes or others):
                with self._plan.step(self._node):
                    self._check_text(routes, self._given)
            with self._plan.step(self._node):
                self._sub_agents.raise_failure()
                if routes and self._node != START:
                    transfers.check_reducers(self._writes)
                if self._node == START:
                    self._pass_input(routes)
                elif others or (len(routes) > 1 and self._waits(routes)):
                    self._sign_turn(routes)
                else:
                    self._sign_state(routes)
        except Exception:
            # LangGraph would save a failed task's writes, and apply them after an error handler.
            self._read.args[-1].writes.clear()
            raise

    def _waits(self, routes: dict[str, Address]) -> bool:
        return any(self._plan.waits(address["node"]) for address in routes.values())

    def _check_text(self, routes: dict[str, Address], given: set[str]) -> None:
        keys, memo = self._plan.keys, self._transfers.encoder.memo
        # The state too: what a node changes in place reaches the next without a write.
        state = self._read(keys).items()
        values = [
            *self._writes,
            *(each for each in state if state_token_texts(memo, *each) - given),
        ]
        written = [(f'the key "{key}"', value) for key, value in values if key in keys]
        written += [(f'a Send to "{to["node"]}"', to.get("arg")) for to in routes.values()]
        named = [(f'what "{self._node}" wrote in {where}', value) for where, value in written]
        check_written(named, given)

    def _pass_input(self, routes: dict[str, Address]) -> None:
        """Input is not signed, unless the caller's `Command` leads past the entry nodes."""
        plan = self._plan
        self._send(self._transfers.add_salt())
        jumps = {name: to for name, to in routes.items() if not plan.is_entry(to["node"])}
        signed = {}
        if jumps and self.config[CONF].get(COMMAND) is self.input:
            if not plan.has_editor:
                raise no_editor()
            signed = self._hand(EDITOR, jumps, self._outcome()[1])
        passed = {name: as_input(address) for name, address in routes.items()}
        self._send([(PENDING, passed | signed)])

    def _sign_state(self, routes: dict[str, Address]) -> None:
        self._send(self._transfers.add_salt())
        if routes:
            self._send([(PENDING, self._hand(self._node, routes, self._outcome()[1]))])
        self._finish(self._transfers.by_key(self._writes))

    def _hand(
        self, node: str, routes: dict[str, Address], values: dict[str, Any]
    ) -> dict[str, Transfer]:
        plan, transfers, handed = self._plan, self._transfers, dict[str, Transfer]()
        state, parent = transfers.encoder.state(values), next(iter(self._handoffs), None)
        for name, address in routes.items():
            task, receiver = transfers.covering(address, state), plan.agent(address["node"])
            token = transfers.request(plan.agent(node), receiver, name, task, parent)
            handed[name] = {"node": address["node"], "token": token, "turn": None}
        return handed

    def _finish(self, writes: Any) -> None:
        for handoff in self._handoffs:
            result = self._transfers.result(writes)
            self._transfers.finish(self._plan.agent(self._node), handoff, result, self._failed)

    def _outcome(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What this node's writes are merged into, and the state if no other node writes."""
        plan, writes = self._plan, self._transfers.by_key(self._writes)
        channels = {key: plan.graph.channels[key] for key in writes}
        before = self._read([key for key in writes if not isinstance(channels[key], LastValue)])
        reduced = [
            k for k in writes if isinstance(channels[k], BinaryOperatorAggregate | DeltaChannel)
        ]
        state = self._read([key for key in plan.keys if key not in reduced], True)
        for key in reduced:
            state |= self._transfers.merged(key, before, writes[key])
        return before, state

    def _sign_turn(self, routes: dict[str, Address]) -> None:
        transfers = self._transfers
        (before, state), writes = self._outcome(), transfers.by_key(self._writes)
        turn: Turn = {
            "node": self._node,
            "step": self._step,
            "order": task_path_str(self._path),
            "after": transfers.encoder.hashes(state),
            "before": {key: copied(key, before[key]) for key in before},
            "writes": {k: [_stable(w, state.get(k)) for w in copied(k, writes[k])] for k in writes},
        }
        handed, signed = transfers.sign_turn(turn, routes, self._handoffs, self._failed)
        self._send([(PENDING, handed), (TURNS, {transfers.scope: signed})])


def _stable(write: object, value: object) -> object:
    """A checkpoint turns tuples into lists, and so `(role, text)` into two messages."""
    match write, value:
        case tuple([str(), _]), [BaseMessage(), *_]:
            return [write]
    return write
