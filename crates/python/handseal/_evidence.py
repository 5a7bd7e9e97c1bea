"""Verification of a log, an export or a proof, and its report."""

import json
from collections.abc import Iterable
from os import PathLike
from typing import Any, Literal

from . import _native


class Report(dict[str, Any]):
    """What `handseal verify --json` prints. It is false if verification failed."""

    def __init__(self, text: str, severity: Literal["warn", "fail"] | None) -> None:
        super().__init__(json.loads(text))
        self.severity = severity
        """That of the worst finding."""

    def __bool__(self) -> bool:
        return self.severity != "fail"


def verify(
    path: str | PathLike[str], *, owner: str | Iterable[str], checkpoint: str | Iterable[str] = ()
) -> Report:
    """Verifies an export or a proof against owners' public keys, with no home and no secret.

    The log must also extend each `checkpoint`, given as its text.
    """
    return Report(*_native.verify_path(path, one_or_more(owner), one_or_more(checkpoint)))


def one_or_more(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
