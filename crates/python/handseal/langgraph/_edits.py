"""Where a person's edit enters a graph: `update_state`, or a `Command` as input."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import cache
from typing import Any
from uuid import uuid4

from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence
from langgraph._internal._config import ensure_config, patch_configurable, recast_checkpoint_ns
from langgraph._internal._constants import (
    CONF,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_READ,
    CONFIG_KEY_SEND,
    CONFIG_KEY_TASK_ID,
    INPUT,
    NULL_TASK_ID,
    TASKS,
)
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import END, START
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._checkpoint import achannels_from_checkpoint, channels_from_checkpoint
from langgraph.pregel._io import map_command, read_channels
from langgraph.types import Command, StateUpdate

from ._editor import Edit
from ._plan import EDITOR, SUBGRAPH_PLAN, Plan, inherited_plan, own_plan
from ._transfers import PENDING, Transfers, recording

COMMAND = "__pregel_handseal_command"
"""In a config: the `Command` that the caller gave to a new thread."""

_Supersteps = Sequence[Sequence[StateUpdate]]


@cache
def editable(kind: type[Any]) -> type[Any]:
    """A graph's class with `_Editable`'s methods. Unlike attributes, they pass to its copies."""
    return kind if issubclass(kind, _Editable) else type(kind.__name__, (_Editable, kind), {})


class _Editable(CompiledStateGraph[Any, Any, Any, Any]):
    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        if plan := self._plan_for(input, config):
            saver, thread = self._thread(config)
            if saver and (saved := saver.get_tuple(thread)):
                channels, _ = channels_from_checkpoint(
                    self.channels, saved.checkpoint, saver=saver, config=saved.config
                )
                input = _signed(plan, input, thread, saved, channels)
            else:
                config = patch_configurable(config, {COMMAND: input})
        yield from super().stream(input, config, **kwargs)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        if plan := self._plan_for(input, config):
            saver, thread = self._thread(config)
            if saver and (saved := await saver.aget_tuple(thread)):
                channels, _ = await achannels_from_checkpoint(
                    self.channels, saved.checkpoint, saver=saver, config=saved.config
                )
                input = await asyncio.to_thread(_signed, plan, input, thread, saved, channels)
            else:
                config = patch_configurable(config, {COMMAND: input})
        chunks: Any = super().astream(input, config, **kwargs)
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk

    def bulk_update_state(self, config: RunnableConfig, supersteps: _Supersteps) -> RunnableConfig:
        graph, config = self._for_update(config, supersteps)
        return super(_Editable, graph).bulk_update_state(config, supersteps)

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: _Supersteps
    ) -> RunnableConfig:
        graph, config = self._for_update(config, supersteps)
        return await super(_Editable, graph).abulk_update_state(config, supersteps)

    def _plan_for(self, input: Any, config: RunnableConfig | None) -> Plan | None:
        """The plan, if the input is a person's edit. Inside a node, a command is the node's work."""
        edits = isinstance(input, Command) and (input.update or input.goto)
        return (
            own_plan(self)
            if edits and CONFIG_KEY_TASK_ID not in ensure_config(config)[CONF]
            else None
        )

    def _thread(
        self, config: RunnableConfig | None
    ) -> tuple[BaseCheckpointSaver[Any] | None, RunnableConfig]:
        config = ensure_config(self.config, config)
        conf = config[CONF]
        saver = conf.get(CONFIG_KEY_CHECKPOINTER, self.checkpointer)
        if not saver or "thread_id" not in conf:
            return None, config
        thread = {"thread_id": str(conf["thread_id"]), "checkpoint_ns": ""}
        return saver, patch_configurable(config, thread)

    def _for_update(
        self, config: RunnableConfig, supersteps: _Supersteps
    ) -> tuple["_Editable", RunnableConfig]:
        """A copy whose nodes sign what is written in their name, and the config to update it with."""
        plan, conf = own_plan(self) or inherited_plan(self, config), config.get(CONF, {})
        if plan and conf.get("checkpoint_ns") and CONFIG_KEY_CHECKPOINTER not in conf:
            for name in recast_checkpoint_ns(conf["checkpoint_ns"]).split("|"):
                plan = plan and plan.subgraphs.get(name)
            return self, patch_configurable(config, {SUBGRAPH_PLAN: plan})
        if not plan:
            return self, config
        update = _Update(plan, supersteps)
        nodes = {name: node.copy({}) for name, node in self.nodes.items()}
        for name, node in nodes.items():
            node.flat_writers = [_Writers(update, name, node.flat_writers)]
        return self.copy({"nodes": nodes}), config


def _signed(
    plan: Plan,
    command: Command[Any],
    config: RunnableConfig,
    saved: CheckpointTuple,
    channels: Mapping[str, BaseChannel[Any, Any, Any]],
) -> Command[Any]:
    """The command, with the editor's transfers among its updates."""
    writes = [(channel, value) for _, channel, value in map_command(command)]
    stored = saved.pending_writes or []
    # LangGraph keeps the commands given since the checkpoint beside it, and applies them again.
    earlier = [(channel, value) for task, channel, value in stored if task == NULL_TASK_ID]
    replays = command.resume is None and config[CONF].get("checkpoint_id")
    finished = {
        name
        for task, channel, changes in stored
        if channel == PENDING and task != NULL_TASK_ID and not replays
        for name in changes
    }
    with plan.step(EDITOR):
        for key, channel in channels.items():
            if values := [value for written, value in earlier if written == key]:
                channel.update(values)
        transfers = Transfers(
            plan, lambda keys: read_channels(channels, keys), config[CONF]["thread_id"], uuid4().hex
        )
        edit = Edit(transfers, writes, finished)
        drops_sends = TASKS in dict(writes) and TASKS not in dict(earlier)
        kept = {name: to for name, to in edit.pending.items() if not (drops_sends and "arg" in to)}
        step = saved.metadata["step"] + 1
        ours = edit.sign(kept | transfers.routes(writes), transfers.read(plan.keys), step)
        if isinstance(update := command.update or {}, dict):
            return replace(command, update=update | dict(ours))
        return replace(command, update=[*command._update_as_tuples(), *ours])
    return command


class _Update:
    """One call of `bulk_update_state`. Each superstep is one edit, signed with its last update."""

    def __init__(self, plan: Plan, supersteps: _Supersteps) -> None:
        self._plan, self.writes = plan, list[tuple[str, Any]]()
        self._ends_step = (
            place == size for size in map(_size, supersteps) for place in range(1, size + 1)
        )

    def written(self, node: str, config: RunnableConfig) -> None:
        if not next(self._ends_step):
            return
        plan, read, writes, self.writes = self._plan, config[CONF][CONFIG_KEY_READ], self.writes, []
        with plan.step(EDITOR):
            transfers = Transfers(plan, read, config[CONF]["thread_id"], uuid4().hex)
            edit = Edit(transfers, writes, set(), is_input=node == START)
            # An update is a step, after which only a join or a deferred node is still due.
            kept = {
                name: to
                for name, to in edit.pending.items()
                if "arg" not in to and plan.waits(to["node"])
            }
            rest = read([key for key in plan.keys if key not in dict(writes)], True)
            config[CONF][CONFIG_KEY_SEND](edit.sign(kept | transfers.routes(writes), rest, step=-1))


def _size(superstep: Sequence[StateUpdate]) -> int:
    """How many of a superstep's updates are written in a node's name."""
    values, node = superstep[0][:2]
    if node == "__copy__":
        return len(values) if isinstance(values, list) else 0
    return 0 if node in (END, INPUT) else len(superstep)


class _Writers(Runnable[Any, Any]):
    """A node's writers and edges, as an update runs them."""

    def __init__(self, update: _Update, node: str, writers: list[Runnable[Any, Any]]) -> None:
        self._update, self._node = update, node
        self._inner = RunnableSequence(*writers) if len(writers) > 1 else writers[0]

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> None:
        self._inner.invoke(input, recording(config or {}, self._update.writes))
        self._update.written(self._node, config or {})

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> None:
        await self._inner.ainvoke(input, recording(config or {}, self._update.writes))
        await asyncio.to_thread(self._update.written, self._node, config or {})
