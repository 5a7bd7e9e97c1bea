"""A home's keys and owners. Each call does what the command of its name does."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from typing import Literal, TypeAlias

from . import _native
from ._evidence import one_or_more
from ._records import When, exact, read_time, when
from ._signer import Signer, opened
from ._threads import in_thread

Place: TypeAlias = str | PathLike[str] | None


@dataclass(frozen=True, slots=True)
class Key:
    """One key that a home knows of."""

    agent: str
    key_id: str
    public_key: str
    state: Literal["active", "unregistered", "retired", "revoked"]
    since: datetime | None
    """When it was retired, or from when it is revoked."""
    local: bool
    """Whether this home has its private half, or the reference to that."""
    signer: str | None
    """That reference, for a key outside the process."""


@dataclass(frozen=True, slots=True)
class NewKey:
    """A key that was added or rotated in."""

    public_key: str
    registered: bool
    """If not, an owner elsewhere has yet to register it."""
    code: str | None
    """In a joined home, what that owner gives to `keys_approve`."""


@dataclass(frozen=True, slots=True)
class Approval:
    """What approving a code does."""

    agent: str
    public_key: str
    previous_key: str | None
    """The key in force until then, which is retired."""
    countersigned: bool
    """Whether that key signed the code too."""


@dataclass(frozen=True, slots=True)
class Owner:
    """An owner whose word on keys this home takes."""

    public_key: str
    local: bool
    """Whether this home has its key."""


class Keys:
    """The part of `Home` that lists and changes keys.

    In an owner's home, a change that is given a `gateway` returns only once that has logged it. `ca`
    is a file of certificates to trust for it. They default to `HANDSEAL_GATEWAY` and `HANDSEAL_CA`.
    """

    _native: _native.Home

    def keys_list(self) -> list[Key]:
        """Every key that is or was registered, and local ones that are not, by agent."""
        return [
            Key(
                agent=key["agentId"],
                key_id=key["keyId"],
                public_key=key["publicKey"],
                state=key["state"],
                since=read_time(key["since"]) if "since" in key else None,
                local=key["local"],
                signer=key.get("signer"),
            )
            for key in json.loads(_native.keys_list(self._native))
        ]

    def keys_public(self, agent: str) -> str:
        """An agent's public key."""
        return _native.keys_public(self._native, exact(agent))

    def keys_public_log(self) -> str:
        """The public half of the key that signs this home's checkpoints."""
        return _native.keys_public(self._native, None)

    def keys_add(
        self,
        agent: str,
        *,
        public: str | None = None,
        signer: Signer | str | None = None,
        gateway: str | None = None,
        ca: Place = None,
    ) -> NewKey:
        """Registers a new local key, one at `signer`, or the `public` key of one made elsewhere."""
        key = _new_key(public, signer, False)
        return NewKey(*_native.keys_add(self._native, exact(agent), key, remote(gateway, ca)))

    def keys_add_log(
        self, *, public: str | None = None, gateway: str | None = None, ca: Place = None
    ) -> NewKey:
        """Endorses this home's log key, or the `public` key of another's, to sign checkpoints."""
        key = _new_key(public, None, False)
        return NewKey(*_native.keys_add(self._native, None, key, remote(gateway, ca)))

    def keys_rotate(
        self,
        agent: str,
        *,
        public: str | None = None,
        signer: Signer | str | None = None,
        on_disk: bool = False,
        gateway: str | None = None,
        ca: Place = None,
    ) -> NewKey:
        """Replaces an agent's key. A key at a signer is replaced by a file only with `on_disk`."""
        key = _new_key(public, signer, on_disk)
        return NewKey(*_native.keys_rotate(self._native, exact(agent), key, remote(gateway, ca)))

    def keys_revoke(
        self,
        agent: str,
        *,
        key_id: str | None = None,
        since: When | None = None,
        gateway: str | None = None,
        ca: Place = None,
    ) -> str:
        """Refuses an agent's key from now on, and returns it. What it signed `since` then fails."""
        which = exact(agent), key_id and exact(key_id)
        return _native.keys_revoke(self._native, *which, when(since), remote(gateway, ca))

    def keys_approve(
        self,
        code: str,
        *,
        replace: bool = False,
        dry_run: bool = False,
        gateway: str | None = None,
        ca: Place = None,
    ) -> Approval:
        """Registers the key in a code. A name that has had a key may need `replace`."""
        text = _native.keys_approve(
            self._native, exact(code), replace, dry_run, remote(gateway, ca)
        )
        members = json.loads(text)
        names = "agentId", "publicKey", "previousKey", "countersigned"
        return Approval(*(members[name] for name in names))

    def keys_sync(self, *, gateway: str | None = None, ca: Place = None) -> None:
        """Takes in a gateway's keys now. An owner's home also hands its own in."""
        _native.keys_sync(self._native, remote(gateway, ca))

    def keys_export(self) -> str:
        """The owner's word on the keys, for another home. It holds no secret."""
        return _native.keys_export(self._native)

    def keys_import(self, exported: str, *, replace: bool = False) -> None:
        """Takes in another home's export. Only with `replace` may it displace another owner's keys."""
        _native.keys_import(self._native, exact(exported), replace)

    def owners_list(self) -> list[Owner]:
        """The owners that this home trusts."""
        return [Owner(**owner) for owner in json.loads(_native.owners_list(self._native))]

    def owners_pin(self, key: str, *, label: str | None = None) -> bool:
        """Trusts one more owner. Returns false if it was trusted already."""
        return _native.owners_pin(self._native, exact(key), label and exact(label))

    def owners_unpin(self, key: str, *, gateway: str | None = None, ca: Place = None) -> None:
        """Stops trusting an owner."""
        _native.owners_unpin(self._native, exact(key), remote(gateway, ca))

    def owners_rotate(
        self,
        *,
        signer: Signer | str | None = None,
        on_disk: bool = False,
        drop_log_keys: str | Iterable[str] = (),
        keep_log_key: bool = False,
        gateway: str | None = None,
        ca: Place = None,
    ) -> str:
        """Replaces the owner key, and unless it is kept the log key. Returns the new owner's."""
        dropped, key = one_or_more(drop_log_keys), _new_key(None, signer, on_disk)
        return _native.owners_rotate(self._native, dropped, keep_log_key, key, remote(gateway, ca))

    def owners_move(self, *, signer: Signer | str) -> None:
        """Keeps the owner key, and stores that it is now at `signer`."""
        _native.owners_move(self._native, opened(signer))

    keys_list_async = in_thread(keys_list)
    keys_add_async = in_thread(keys_add)
    keys_add_log_async = in_thread(keys_add_log)
    keys_rotate_async = in_thread(keys_rotate)
    keys_revoke_async = in_thread(keys_revoke)
    keys_approve_async = in_thread(keys_approve)
    keys_sync_async = in_thread(keys_sync)
    keys_export_async = in_thread(keys_export)
    keys_import_async = in_thread(keys_import)
    owners_pin_async = in_thread(owners_pin)
    owners_unpin_async = in_thread(owners_unpin)
    owners_rotate_async = in_thread(owners_rotate)
    owners_move_async = in_thread(owners_move)


def remote(gateway: str | None, ca: Place) -> tuple[str | None, Place]:
    """What is not given comes from the environment, as for the command."""
    url = os.environ.get("HANDSEAL_GATEWAY") if gateway is None else exact(gateway)
    return url, os.environ.get("HANDSEAL_CA") if ca is None else ca


def _new_key(
    public: str | None, signer: Signer | str | None, on_disk: bool
) -> tuple[str | None, _native.Signer | None, bool]:
    if (public is not None) + (signer is not None) + on_disk > 1:
        raise ValueError("give only one of public, signer and on_disk")
    return public and exact(public), None if signer is None else opened(signer), on_disk
