"""A home's organisation and its partners. Each call does what the command of its name does."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, cast

from . import _native
from ._keys import Place, remote
from ._records import exact, read_time, when
from ._threads import in_thread


@dataclass(frozen=True, slots=True)
class Partner:
    """Another organisation, whose owner vouches for its own agents alone."""

    name: str
    state: Literal["active", "no-bundle", "expired"]
    owner: str
    """The key that was pinned."""
    url: str | None
    agents: list[str]
    """By their full names, such as `quoter@globex`."""
    expires_at: datetime | None


class Partners:
    """The part of `Home` that deals with other organisations. `gateway` and `ca` are as for keys."""

    _native: _native.Home

    @property
    def org(self) -> str | None:
        """The organisation's name, if it has one."""
        return _native.org(self._native)

    def org_name(self, name: str, *, gateway: str | None = None, ca: Place = None) -> None:
        """Gives the name by which partners know the organisation. With a partner, it is fixed."""
        _native.org_name(self._native, exact(name), remote(gateway, ca))

    def org_renewer(self, key: str, *, gateway: str | None = None, ca: Place = None) -> None:
        """Names the one endorsed log key that may renew the bundle."""
        _native.org_renewer(self._native, exact(key), remote(gateway, ca))

    def org_bundle(self, valid_for: str | timedelta | None = None) -> str:
        """The signed text from which partners learn every agent's name and key. It lasts a day."""
        return _native.org_bundle(self._native, when(valid_for))

    def partners_add(
        self,
        name: str,
        owner: str,
        *,
        url: str | None = None,
        gateway: str | None = None,
        ca: Place = None,
    ) -> None:
        """Pins a partner's owner. Its bundle is fetched from `url`, now and in the background."""
        given = exact(name), exact(owner), url and exact(url)
        _native.partners_add(self._native, *given, remote(gateway, ca))

    def partners_remove(self, name: str, *, gateway: str | None = None, ca: Place = None) -> None:
        """Refuses a partner's agents from now on. What they have signed stays evidence."""
        _native.partners_remove(self._native, exact(name), remote(gateway, ca))

    def partners_import(self, bundle: str) -> Literal["changed", "renewed", "unchanged"]:
        """Takes in the text of a partner's bundle, which may have come by any channel."""
        imported = json.loads(_native.partners_import(self._native, exact(bundle)))
        return cast(Literal["changed", "renewed", "unchanged"], imported)

    def partners_refresh(self, *names: str, ca: Place = None) -> dict[str, str | None]:
        """Fetches these partners' bundles, or all. Gives for each why that failed, or `None`."""
        return dict(json.loads(_native.partners_refresh(self._native, list(map(exact, names)), ca)))

    def partners_list(self) -> list[Partner]:
        """The partners, by name."""
        return [
            Partner(
                expires_at=it["expiresAt"] and read_time(it["expiresAt"]),
                **{name: it[name] for name in ("name", "state", "owner", "url", "agents")},
            )
            for it in json.loads(_native.partners_list(self._native))
        ]

    org_bundle_async = in_thread(org_bundle)
    partners_import_async = in_thread(partners_import)
    partners_refresh_async = in_thread(partners_refresh)
