"""A graph that a tool calls, as a handoff to that sub-agent. LangChain's callbacks show it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, ParentCommand

from .._records import failure_text
from ._memo import Pieces
from ._names import agent_name
from ._text import check_written, token_texts, without_replies
from ._transfers import Transfers
from ._values import joined


@dataclass
class _Run:
    """A tool's run, or one inside it."""

    caller: str
    parent: str | None
    """The handoff that the caller is working on."""
    tool: str | None
    """None inside a sub-agent, until that calls a tool of its own."""
    name: str = ""
    input: Any = None
    given: set[str] = field(default_factory=set)
    handoff: str | None = None
    """Empty if it could not be opened."""


class SubAgents(BaseCallbackHandler):
    """Watches one attempt at one node."""

    raise_error = True
    # Nothing is signed before a tool starts, so until then no event needs a thread.
    run_inline = True
    ignore_llm = ignore_chat_model = ignore_retriever = ignore_custom_event = True

    def __init__(self, transfers: Transfers, node: str, handoffs: list[str]) -> None:
        self._transfers, self._plan, self._handoffs = transfers, transfers.plan, handoffs
        self._caller = self._plan.names.get(node, node)
        self._runs: dict[UUID | None, _Run] = {}
        self._guarded: set[str] = set()
        self._failure: Exception | None = None
        self._lock = threading.Lock()

    @property
    def ignore_chain(self) -> bool:
        return not self._runs

    def attach(self, config: RunnableConfig) -> RunnableConfig:
        manager = config["callbacks"]
        assert isinstance(manager, BaseCallbackManager), "LangGraph gives each task a manager"
        for outer in manager.handlers:
            if isinstance(outer, SubAgents):
                outer._guarded.add(self._transfers.scope)
        manager = manager.copy()
        manager.add_handler(self)
        return {**config, "callbacks": manager}

    def raise_failure(self) -> None:
        """A `ToolNode` may have given a refusal to the model as text."""
        if self._failure:
            raise self._failure

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **details: Any
    ) -> None:
        namespace = (details["metadata"] or {}).get("langgraph_checkpoint_ns", "")
        # A guarded node further in watches its own tools.
        if not namespace.startswith(tuple(self._guarded)):
            own = _Run(self._caller, next(iter(self._handoffs), None), None)
            outer = self._runs.get(details["parent_run_id"], own)
            self._runs[run_id] = _Run(outer.caller, outer.parent, serialized["name"])
            self.run_inline = False

    def on_chain_start(
        self, serialized: dict[str, Any], inputs: Any, *, run_id: UUID, **details: Any
    ) -> None:
        if not (outer := self._runs.get(details["parent_run_id"])):
            return
        run = replace(outer, name=details.get("name") or "", input=inputs, handoff=None)
        # A run turns out to be a graph when one of its nodes starts.
        if outer.tool and any(tag.startswith("graph:step:") for tag in details["tags"] or ()):
            namespace = details["metadata"]["langgraph_checkpoint_ns"].rpartition("|")[0]
            callee = agent_name(outer.name, outer.tool)
            with self._lock:
                if outer.handoff is None:
                    outer.handoff = ""
                    self._open(outer, callee, namespace)
            self.raise_failure()
            run = _Run(callee, outer.handoff or None, None)
        self._runs[run_id] = run

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        self._close(run_id, outputs, failed=False)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        if isinstance(error, ParentCommand):
            self._close(run_id, error.args[0].update, failed=False)
        elif not isinstance(error, GraphBubbleUp):
            self._close(run_id, failure_text(error), failed=True)

    def _open(self, run: _Run, callee: str, namespace: str) -> None:
        transfers, roster = self._transfers, self._plan.roster
        with self._step(callee):
            where = f'what "{run.caller}" wrote for "{callee}"'
            run.given, state = token_texts(run.input), transfers.read(self._plan.keys)
            check_written([(where, run.input)], token_texts(without_replies(state)))
        with self._step(callee):
            task = transfers.content({"tool": run.tool}, input=self._encoded(run.input))
            token = transfers.request(
                roster[run.caller], roster[callee], namespace, task, run.parent
            )
            run.handoff = transfers.acknowledge(roster[callee], token, task)

    def _close(self, run_id: UUID, output: Any, failed: bool) -> None:
        run = self._runs.pop(run_id, None)
        if not (run and run.tool and run.handoff):
            return
        callee = agent_name(run.name, run.tool)
        if not failed:
            with self._step(callee):
                check_written([(f'what "{callee}" wrote for "{run.caller}"', output)], run.given)
        with self._step(callee):
            result = self._transfers.content({}, output=self._encoded(output))
            self._transfers.finish(self._plan.roster[callee], run.handoff, result, failed)

    def _encoded(self, value: Any) -> Pieces:
        encoder = self._transfers.encoder
        return joined(encoder.members(value)) if isinstance(value, dict) else [encoder.value(value)]

    @contextmanager
    def _step(self, subject: str) -> Iterator[None]:
        try:
            with self._plan.step(subject):
                yield
        except Exception as error:
            self._failure = error
            raise
