"""Keys outside the process."""

import inspect
from collections.abc import Callable, Mapping

from . import _native
from ._records import exact

_TIMEOUT = 10.0


class Signer:
    """An Ed25519 key that `sign` reaches, such as one in a key service.

    `public_key` is PEM, DER, base64, hex or 32 bytes. `sign` takes the bytes to sign and returns
    the 64 of the signature. It is called on other threads, several at once. If it raises, takes
    over `timeout` seconds or returns a wrong signature, what needed it raises `StoreError`.
    """

    def __init__(
        self, public_key: str | bytes, sign: Callable[[bytes], bytes], *, timeout: float = _TIMEOUT
    ) -> None:
        if not callable(sign) or inspect.iscoroutinefunction(sign):
            raise TypeError("sign has to be a function from bytes to bytes, and not an async one")
        key = public_key.encode() if isinstance(public_key, str) else public_key
        self._native = _native.Signer(key, sign, timeout)

    @classmethod
    def open(cls, reference: str, *, timeout: float = _TIMEOUT) -> "Signer":
        """The key at `ssh-agent:FILE.pub`, `pkcs11:…` or `exec:COMMAND`, once it has answered."""
        signer = cls.__new__(cls)
        signer._native = _native.Signer.open(exact(reference), timeout)
        return signer

    @property
    def public_key(self) -> str:
        """The public key, as `handseal keys public` prints it."""
        return self._native.public_key()

    def __repr__(self) -> str:
        return f"<Signer {self.public_key}>"


def given(
    agents: Mapping[str, Signer | str] | None, owner: Signer | str | None
) -> list[tuple[str | None, _native.Signer]]:
    """Each signer with its agent's name or, for the owner's, none."""
    owners = [] if owner is None else [(None, opened(owner))]
    return [*owners, *((exact(name), opened(each)) for name, each in (agents or {}).items())]


def opened(signer: Signer | str) -> _native.Signer:
    if isinstance(signer, str):
        return Signer.open(signer)._native
    if not isinstance(signer, Signer):
        raise TypeError("a signer is a reference, or handseal.Signer(public_key, sign)")
    return signer._native
