"""Verification of an export or a proof."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TypedDict

from . import _native
from ._report import Report

Folder = str | PathLike[str]


class Pruned(TypedDict):
    """What `handseal prune --json` prints."""

    records: int
    start: int
    carried: int


def verify(
    path: str | PathLike[str],
    other: str | PathLike[str] | None = None,
    *,
    owner: str | Iterable[str],
    archive: Folder | Iterable[Folder] = (),
    checkpoint: str | Iterable[str] = (),
    partners: Mapping[str, str] | None = None,
    bundle: str | Iterable[str] = (),
    witness: str | Iterable[str] = (),
    quorum: int | None = None,
    origin: str | Iterable[str] = (),
) -> Report:
    """Verifies an export or a proof against owners' public keys, with no home and no secret.

    The log must also extend each `checkpoint`, given as its text. `partners` gives other
    organisations' keys by their names, and `bundle` the text of their later bundles. `other` is the
    other side's proof of the same handoff, which has to agree. Each `witness`, given as its vkey,
    must have cosigned, or a `quorum` of them, and the log must have this `origin`. Each
    `archive` is a folder that a prune wrote, and is verified as one with the export.
    """
    given = trusted(checkpoint, partners, bundle, witness, quorum, origin)
    paths = [path, *folders(() if other is None else other), *folders(archive)]
    return Report(*_native.verify_paths(paths, one_or_more(owner), given))


def folders(given: Folder | Iterable[Folder]) -> list[Folder]:
    return [given] if isinstance(given, str | PathLike) else list(given)


def trusted(
    checkpoint: str | Iterable[str],
    partners: Mapping[str, str] | None,
    bundle: str | Iterable[str],
    witness: str | Iterable[str],
    quorum: int | None,
    origin: str | Iterable[str],
) -> "_native._Given":
    witnesses = one_or_more(witness), quorum, one_or_more(origin)
    return one_or_more(checkpoint), list((partners or {}).items()), one_or_more(bundle), witnesses


def one_or_more(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
