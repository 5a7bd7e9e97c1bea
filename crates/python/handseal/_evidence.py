"""Verification of an export or a proof."""

from collections.abc import Iterable
from os import PathLike

from . import _native
from ._report import Report


def verify(
    path: str | PathLike[str], *, owner: str | Iterable[str], checkpoint: str | Iterable[str] = ()
) -> Report:
    """Verifies an export or a proof against owners' public keys, with no home and no secret.

    The log must also extend each `checkpoint`, given as its text.
    """
    return Report(*_native.verify_path(path, one_or_more(owner), one_or_more(checkpoint)))


def one_or_more(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
