"""A home: the folder with the config, the keys and the log."""

import contextlib
import functools
import json
import math
import time
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, cast, final

from . import _native
from ._agent import Agent
from ._checks import check_soon, encoded
from ._events import Session, encode
from ._evidence import Folder, Pruned, folders, one_or_more, trusted
from ._keys import Keys, Place, remote
from ._log import Log
from ._partners import Partners
from ._records import Record, When, exact, read_record, reference, when
from ._report import Report
from ._signer import Signer, given
from ._summaries import HandoffDetails, HandoffSummary
from ._threads import in_thread
from ._verdict import Delivered, Rejected, read_verdict
from ._witnesses import Witnesses

# Between two waits, Python sees Ctrl-C and can fork.
_WAIT_SECONDS = 2.0


class Home(Keys, Log, Partners, Witnesses):
    """A folder of config, keys and log. Any number of threads and processes may use it at once.

    `store` is another folder for the log, or a `postgres://` URL. What is not given comes from
    `HANDSEAL_HOME`, `HANDSEAL_CONFIG`, `HANDSEAL_STORE` and `HANDSEAL_SECRETS`, as for the command.

    `signers`, by agent, and `owner_signer` are for keys outside the process. A home stores a
    signer's reference wherever it would make a private key. A callable has to be given each time.
    """

    def __init__(
        self,
        path: Place = None,
        *,
        config: Place = None,
        store: Place = None,
        secrets: Place = None,
        signers: Mapping[str, Signer | str] | None = None,
        owner_signer: Signer | str | None = None,
    ) -> None:
        places = [path, config, store, secrets]
        self._native = _native.Home(places, None, given(signers, owner_signer))

    @classmethod
    def init(
        cls,
        path: Place = None,
        agents: str | Iterable[str] = (),
        *,
        org: str | None = None,
        owner: str | None = None,
        config: Place = None,
        store: Place = None,
        secrets: Place = None,
        signers: Mapping[str, Signer | str] | None = None,
        owner_signer: Signer | str | None = None,
    ) -> "Home":
        """Makes a home in which these agents have keys and may message each other.

        It gets an owner key of its own, unless `owner` is another's public key. A folder that is a
        home already is refused. `org` is the name by which partners know it.
        """
        if org is not None and owner is not None:
            raise ValueError("only the owner names an organisation: give org or owner")
        home, names = cls.__new__(cls), [exact(name) for name in one_or_more(agents)]
        places = [path, config, store, secrets]
        init = names, owner, org and exact(org)
        home._native = _native.Home(places, init, given(signers, owner_signer))
        return home

    @staticmethod
    def join(
        gateway: str,
        *,
        owner: str,
        agent: str,
        path: Place = None,
        ca: Place = None,
        signer: Signer | str | None = None,
        config: Place = None,
        store: Place = None,
        secrets: Place = None,
    ) -> "Joining":
        """Makes a home that trusts `owner` and follows a gateway, with a key for `agent`.

        The owner gives the result's `code` to `keys_approve`. Called again, it gives the same code.
        """
        signers = given(None if signer is None else {agent: signer}, None)
        return Joining(
            [path, config, store, secrets], remote(gateway, ca), exact(owner), exact(agent), signers
        )

    def agent(self, name: str) -> Agent:
        """The agent with this name, or in this session: `writer` or `agent:writer:review`."""
        return Agent(self, name)

    def check(self, request: dict[str, Any] | str | bytes) -> Delivered | Rejected:
        """Checks a request, as `Agent.sign` returned it or as JSON, and logs the decision."""
        return read_verdict(*self._native.check_all([encoded(request)])[0])

    async def check_async(self, request: dict[str, Any] | str | bytes) -> Delivered | Rejected:
        """The same. Checks that are in flight together share threads and syncs."""
        return await check_soon(self._native, encoded(request))

    def handoff_record(self, token: str) -> Record:
        """Checks a record made in another home, and logs it unless it is here already."""
        return read_record(*_native.record(self._native, exact(token)))

    def handoff_show(self, handoff: str | Record) -> HandoffDetails:
        """What `handseal handoff show --json` prints, and its records' `tokens`."""
        text, tokens = _native.show(self._native, reference(handoff))
        return cast(HandoffDetails, {**json.loads(text), "tokens": tokens})

    def handoff_list(self) -> list[HandoffSummary]:
        """Every handoff at a glance, oldest first. This reads the whole log."""
        return list(json.loads(_native.summaries(self._native)))

    def session(self, id: str, agent: str | None = None) -> Session:
        """A block that logs its start, its numbered events and its end."""
        return Session(self._native, id, agent)

    def event(self, action: str, detail: object = None, *, agent: str | None = None) -> int:
        """Logs an event of no session, with `detail` as JSON. Returns its position in the log."""
        action, agent = exact(action), agent and exact(agent)
        return self._native.append_event(action, agent, encode(detail), False)

    def verify(
        self,
        *,
        archive: Folder | Iterable[Folder] = (),
        checkpoint: str | Iterable[str] = (),
        partners: Mapping[str, str] | None = None,
        bundle: str | Iterable[str] = (),
        witness: str | Iterable[str] = (),
        quorum: int | None = None,
        origin: str | Iterable[str] = (),
    ) -> Report:
        """Verifies the log. The arguments are those of `handseal.verify`."""
        known = trusted(checkpoint, partners, bundle, witness, quorum, origin)
        return Report(*_native.verify_home(self._native, folders(archive), known))

    def checkpoint(self) -> str:
        """Signs a checkpoint of the log as it stands."""
        return _native.checkpoint(self._native)

    def export(self, folder: str | PathLike[str]) -> str:
        """Writes the log for an auditor into a new or empty folder. Returns its checkpoint."""
        return _native.export(self._native, folder)

    def prove(self, handoff: str | Record) -> str:
        """The text of a file that proves one handoff, and shows no other."""
        return _native.prove(self._native, reference(handoff))

    def prove_record(self, seq: int) -> str:
        """The same for the record with this number, such as one message."""
        return _native.prove_record(self._native, seq)

    def prune(
        self, before: When, *, archive: Folder | None = None, discard: bool = False
    ) -> Pruned:
        """Moves the records before a time into the folder `archive`, or discards them."""
        pruned = _native.prune(self._native, when(before) or "", archive, discard)
        return cast(Pruned, json.loads(pruned))

    def close(self) -> None:
        """Refreshes the checkpoint and ends connections, as exit does. A later call reopens."""
        self._native.close()

    handoff_record_async = in_thread(handoff_record)
    handoff_show_async = in_thread(handoff_show)
    handoff_list_async = in_thread(handoff_list)
    event_async = in_thread(event)
    verify_async = in_thread(verify)
    checkpoint_async = in_thread(checkpoint)
    export_async = in_thread(export)
    prove_async = in_thread(prove)
    prove_record_async = in_thread(prove_record)


@final
class Joining:
    """A home that has asked to join. `Home.join` makes one."""

    def __init__(
        self,
        places: list[Place],
        gateway: tuple[str | None, Place],
        owner: str,
        agent: str,
        signers: list[tuple[str | None, _native.Signer]],
    ) -> None:
        self._places, self._signers = places, signers
        self._ask = functools.partial(_native.join, places, gateway, owner, agent, signers)
        self.code = self._ask(None)[0]
        """What the owner approves. It is no secret."""

    def wait(self, timeout: float = math.inf) -> Home:
        """The home, once it is admitted. Raises `TimeoutError` after `timeout` seconds."""
        end = time.monotonic() + timeout
        while not self._ask(max(0, min(_WAIT_SECONDS, end - time.monotonic())))[1]:
            if time.monotonic() >= end:
                raise TimeoutError("the gateway has not heard that the owner approved the code")
        home = Home.__new__(Home)
        home._native = _native.Home(self._places, None, self._signers)
        return home

    async def wait_async(self) -> Home:
        """The same, until it is admitted or cancelled."""
        while True:
            with contextlib.suppress(TimeoutError):
                return await in_thread(self.wait)(_WAIT_SECONDS)
