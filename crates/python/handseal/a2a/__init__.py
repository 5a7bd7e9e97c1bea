"""Signed A2A calls and replies, with each task a handoff. It needs the extra `a2a`.

A server uses `SignedRequestHandler` in place of `DefaultRequestHandler`, and a client adds a
`Signer` to its interceptors.
"""

from ._call import Caller, caller
from ._client import Signer
from ._server import SignedRequestHandler, declare
from ._wire import EXTENSION

__all__ = ["EXTENSION", "Caller", "SignedRequestHandler", "Signer", "caller", "declare"]
