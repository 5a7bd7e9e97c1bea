"""A person's edit of a thread, as handoffs from the editor.

The state that an edit meets is checked first, so that the editor never signs for a change that was
made behind its back. The editor's transfers then take the place of those that were pending.
They descend from none, so an edit also reopens a thread whose handoffs were stopped.
"""

from typing import Any

from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, LastValue

from .._errors import Refused
from .._records import Digest, Record
from .._stopped import UNRECORDABLE, is_open, is_stopped, look_up
from ._plan import EDITOR
from ._transfers import (
    PENDING,
    SUPERSEDED,
    TURNS,
    Address,
    Transfers,
    Turn,
    Writes,
    as_input,
    copied,
    unsigned,
)


def no_editor() -> Refused:
    return Refused(
        "no agent signs for this edit of the thread: to accept and log edits, name the agent that "
        "speaks for the person who makes them, as in guard(graph, home, editor=AGENT)",
        "unsigned",
    )


class Edit:
    """`finished` are the transfers whose nodes ran before the step was paused."""

    def __init__(
        self, transfers: Transfers, writes: Writes, finished: set[str], is_input: bool = False
    ) -> None:
        self._transfers, self._plan, self._is_input = transfers, transfers.plan, is_input
        self._reopens = False
        transfers.record = self._record
        self._writes = transfers.by_key(writes)
        self._finished = finished & transfers.pending.keys()
        self._earlier = [s["turn"] for s in transfers.turns.values() if "edit" in s["turn"]]
        self._state = transfers.state()
        self.pending = self._addresses()
        self._check()

    def _addresses(self) -> dict[str, Address]:
        transfers, addresses = self._transfers, dict[str, Address]()
        due = transfers.read([f"branch:to:{node}" for node in self._plan.names])
        for node in self._plan.names:
            if not (found := transfers.by_edge(node)) and f"branch:to:{node}" in due:
                raise unsigned(node)
            addresses |= found
        for index, send in enumerate(transfers.sends):
            if not (found := transfers.by_send(index)) and send.node in self._plan.names:
                raise unsigned(send.node)
            addresses |= found
        return addresses

    def _check(self) -> None:
        plan, transfers = self._plan, self._transfers
        # A finished node's transfer is for the state before an earlier edit.
        outdated = self._finished if self._earlier and transfers.explains(self._state) else ()
        for name, address in self.pending.items():
            if not (token := transfers.pending[name]["token"]):
                if not plan.is_entry(address["node"]):
                    raise unsigned(address["node"])
            elif name not in outdated:
                task = transfers.task(name, address, self._state)
                request = self._record(token)
                handoff = look_up(plan.home, request.interaction_id)
                stopped = not handoff or is_stopped(handoff)
                self._reopens |= stopped
                if request.content_hash != task.sha256:
                    if not stopped:
                        # The refusal of this ack logs the alert.
                        plan.agent(address["node"])._answer("ack", token, Digest(task.sha256))
                    problem = f'the input of "{address["node"]}" is not what was signed for it'
                    raise Refused(problem, "payload_mismatch")

    def _record(self, token: str) -> Record:
        """A step that admits no more work still shows whether the state has been changed."""
        try:
            return self._plan.home.handoff_record(token)
        except Refused as refusal:
            record = Record.claimed_by(token)
            handoff = look_up(self._plan.home, record.interaction_id)
            # A revoked key can sign anything, so its step counts only if the log has it.
            if not (refusal.code in UNRECORDABLE or (handoff and token in handoff["tokens"])):
                raise
            self._reopens = True
            return record

    def sign(self, routes: dict[str, Address], rest: dict[str, Any], step: int) -> Writes:
        """The writes that leave exactly `routes` pending. `rest` has the keys that are not edited."""
        transfers = self._transfers
        values = {key: value for key, value in rest.items() if key not in self._writes}
        for key, writes in self._writes.items():
            values |= transfers.merged(key, transfers.read([key]), writes)
        same_routes = self._encoded(routes) == self._encoded(self.pending)
        same_state = transfers.encoder.hashes(values) == transfers.encoder.digests(self._state)
        if same_routes and same_state and not self._reopens:
            return []
        # Pending work of version 1, in a subgraph too, has to end in that version.
        salt = [] if self.pending else transfers.add_salt()
        if self._plan.has_editor:
            return [*salt, *self._hand_over(routes, values, step)]
        # Where no agent has signed anything, an edit is as good as the graph's input.
        signed = any(transfers.pending[name]["token"] for name in self.pending)
        if signed or (routes and not same_routes and not self._is_input):
            raise no_editor()
        passed = {name: as_input(address) for name, address in routes.items()}
        return [*salt, (PENDING, self._replacing(passed))]

    def _encoded(self, routes: dict[str, Address]) -> tuple[set[str], list[bytes]]:
        sends = [self._transfers.encoder.value(to) for to in routes.values() if "arg" in to]
        return {to["node"] for to in routes.values() if "arg" not in to}, sends

    def _hand_over(self, routes: dict[str, Address], values: dict[str, Any], step: int) -> Writes:
        transfers, finished = self._transfers, self._finished
        # A finished node's writes will be merged into values that it has not seen.
        edited = {*self._writes, *(key for turn in self._earlier for key in turn["writes"])}
        channels, lasting = (
            self._plan.graph.channels,
            BinaryOperatorAggregate | DeltaChannel | LastValue,
        )
        unseen = [
            k for k in values if finished and k in edited and isinstance(channels[k], lasting)
        ]
        turn: Turn = {
            "node": EDITOR,
            "step": step,
            "order": "",
            "after": transfers.encoder.hashes(values),
            "before": {key: copied(key, values[key]) for key in unseen},
            "writes": {key: [] for key in unseen},
            "edit": {key: copied(key, writes) for key, writes in self._writes.items()},
        }
        due = {name: address for name, address in routes.items() if name not in finished}
        handed, signed = transfers.sign_turn(turn, due, [])
        for name in self.pending.keys() - finished:
            if token := transfers.pending[name]["token"]:
                self._cancel(token)
        pending = {name: handed.get(name) or transfers.pending[name] for name in routes}
        turns = dict.fromkeys(transfers.turns) | {transfers.scope: signed}
        return [(PENDING, self._replacing(pending)), (TURNS, turns)]

    def _cancel(self, token: str) -> None:
        home, id = self._plan.home, Record.claimed_by(token).interaction_id
        # One that has ended belongs to another branch of the thread's history.
        if (handoff := look_up(home, id)) and is_open(handoff):
            home.agent(handoff["from"]).handoff_cancel(id, SUPERSEDED)

    def _replacing(self, pending: dict[str, Any]) -> dict[str, Any]:
        return {name: None for name in self._transfers.pending if name not in pending} | pending
