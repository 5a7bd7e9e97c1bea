"""What a verification found."""

import json
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload


class _WhereItApplies(TypedDict, total=False):
    session_id: str
    interaction_id: str


class Finding(_WhereItApplies):
    """One thing that is wrong. `issue` is stable; `record` is a position in the log."""

    issue: str
    severity: Literal["warn", "fail"]
    message: str
    record: int


class Integrity(TypedDict):
    valid: bool
    records: int
    issues: list[Finding]


class Completeness(TypedDict):
    sessions_checked: int
    sessions_complete: int
    issues: list[Finding]


class _WhereAKeyIsRevoked(TypedDict, total=False):
    key_revoked: list[str]


class Handoffs(_WhereAKeyIsRevoked):
    handoffs_checked: int
    handoffs_valid: int
    handoffs_open: int
    issues: list[Finding]


class _WhereWarnModeDelivered(TypedDict, total=False):
    delivered_unverified: int


class Messages(_WhereWarnModeDelivered):
    messages_checked: int
    messages_valid: int
    issues: list[Finding]


class _InSomeEvidence(TypedDict, total=False):
    end: int
    unvouched: list[list[int]]


class Evidence(_InSomeEvidence):
    start: int
    chain_key: bool
    owners: list[str]
    checkpoints: list[int]
    records_beyond_checkpoint: int


class Vouched(TypedDict):
    agent: str
    owner: str
    given: bool


class Existed(TypedDict):
    records: int
    by: str


class Cosigner(TypedDict):
    vkey: str
    latest: Existed | None


class Witnessed(TypedDict):
    origin: str
    origin_checked: bool
    quorum: int
    records: int
    cosigners: list[Cosigner]
    times: list[Existed]


class Report(dict[str, Any]):
    """What `handseal verify --json` prints. It is false if verification failed."""

    def __init__(self, text: str, severity: Literal["warn", "fail"] | None) -> None:
        super().__init__(json.loads(text))
        self.severity = severity
        """That of the worst finding."""

    def __bool__(self) -> bool:
        return self.severity != "fail"

    if TYPE_CHECKING:  # A TypedDict could have no methods.

        @overload
        def __getitem__(self, key: Literal["integrity"], /) -> Integrity: ...
        @overload
        def __getitem__(self, key: Literal["completeness"], /) -> Completeness: ...
        @overload
        def __getitem__(self, key: Literal["handoffs"], /) -> Handoffs: ...
        @overload
        def __getitem__(self, key: Literal["messages"], /) -> Messages: ...
        @overload
        def __getitem__(self, key: Literal["evidence"], /) -> Evidence: ...
        @overload
        def __getitem__(self, key: Literal["signers"], /) -> list[Vouched]: ...
        @overload
        def __getitem__(self, key: Literal["witnesses"], /) -> Witnessed: ...
        @overload
        def __getitem__(self, key: Literal["notes"], /) -> list[str]: ...
        @overload
        def __getitem__(self, key: str, /) -> Any: ...
        def __getitem__(self, key: str, /) -> Any: ...
