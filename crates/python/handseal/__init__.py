"""Signed messages and handoffs between AI agents, with a log that an outsider can check.

A `Home` is a folder of keys, config and log, which the `handseal` command can use at the same time.
An `Agent` signs; the home checks, logs its decision, and only then gives a `Verdict`.

Calls wait for the disk without holding the GIL, and each that signs or checks has an `_async` twin.
Warnings go to the logger `handseal`.
"""

import atexit as _atexit
import os as _os

from . import _client, _native
from ._agent import Agent, Work
from ._answer import Answer
from ._client import Client
from ._errors import Error, HomeError, Refused, StoreError
from ._events import Session
from ._evidence import Pruned, verify
from ._hashed import Hashed
from ._home import Home, Joining
from ._keys import Approval, Key, NewKey, Owner
from ._log import Access, LogRecord
from ._partners import Partner
from ._records import Payload, Record
from ._report import Finding, Report
from ._run import Run
from ._sender import Sender
from ._serving import Handler
from ._signer import Signer
from ._summaries import HandoffDetails, HandoffFamily, HandoffSummary, RevokedStep
from ._text import clean
from ._verdict import Delivered, Reason, Rejected, Verdict
from ._witnesses import Witness

__version__ = _native.VERSION
__all__ = [
    "Access",
    "Agent",
    "Answer",
    "Approval",
    "Client",
    "Delivered",
    "Error",
    "Finding",
    "Handler",
    "HandoffDetails",
    "HandoffFamily",
    "HandoffSummary",
    "Hashed",
    "Home",
    "HomeError",
    "Joining",
    "Key",
    "LogRecord",
    "NewKey",
    "Owner",
    "Partner",
    "Payload",
    "Pruned",
    "Reason",
    "Record",
    "Refused",
    "Rejected",
    "Report",
    "RevokedStep",
    "Run",
    "Sender",
    "Session",
    "Signer",
    "StoreError",
    "Verdict",
    "Witness",
    "Work",
    "clean",
    "verify",
]

_os.register_at_fork(
    before=_native.pause, after_in_parent=_native.resume, after_in_child=_native.resume
)


@_atexit.register
def _close_homes() -> None:
    _client.close_all()
    _native.pause()
    _native.resume()
