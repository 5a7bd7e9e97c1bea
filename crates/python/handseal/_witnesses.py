"""The outside servers that cosign the log."""

import json
from typing import TypedDict

from . import _native
from ._records import exact
from ._threads import in_thread


class WitnessProblem(TypedDict):
    code: str
    detail: str


class Witness(TypedDict):
    """An entry of `handseal witnesses list --json`."""

    name: str
    vkey: str
    url: str
    added_at: str
    size: int | None
    """The number of records that it last cosigned."""
    cosigned_at: str | None
    behind: bool
    problem: WitnessProblem | None


class Witnesses:
    """The part of `Home` that deals with witnesses. Each call does what its command does."""

    _native: _native.Home

    def vkey(self) -> str:
        """What a witness's operator needs. Its name is the log's origin."""
        return _native.vkey(self._native)

    def witnesses_add(self, vkey: str, url: str) -> bool:
        """Adds a witness, and asks it to cosign. Returns false if the log had it already."""
        return _native.witnesses_add(self._native, exact(vkey), exact(url))

    def witnesses_list(self) -> list[Witness]:
        """Each witness, and where it stands. Asks none of them."""
        listed: list[Witness] = json.loads(_native.witnesses_list(self._native))
        return listed

    def witnesses_remove(self, witness: str) -> None:
        """Stops asking the witness with this vkey or name."""
        _native.witnesses_remove(self._native, exact(witness))

    def link_proof(self, proof: str, since: str) -> str:
        """`proof`, with what shows that the log extends the checkpoint that an auditor kept."""
        return _native.link_proof(self._native, exact(proof), exact(since))

    link_proof_async = in_thread(link_proof)
    vkey_async = in_thread(vkey)
    witnesses_add_async = in_thread(witnesses_add)
    witnesses_list_async = in_thread(witnesses_list)
    witnesses_remove_async = in_thread(witnesses_remove)
