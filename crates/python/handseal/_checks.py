"""Gathers the checks that are in flight on an event loop into batches, each for one thread."""

import asyncio
import json
import threading
from typing import Any, TypeAlias

from . import _native
from ._verdict import Delivered, Rejected, read_verdict

# A batch that fills is followed by one of twice the size. Small ones spread a few checks over the
# cores, and large ones save on hand-overs between threads.
_SMALLEST, _LARGEST = 16, 128

_Checked: TypeAlias = Delivered | Rejected
_Queue: TypeAlias = tuple[_native.Home, asyncio.AbstractEventLoop]

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_newest: dict[_Queue, "_Batch"] = {}


def encoded(request: dict[str, Any] | str | bytes) -> bytes:
    if isinstance(request, bytes):
        return request
    # A lone surrogate is for the check to reject.
    text = request if isinstance(request, str) else _to_json(request)
    return text.encode(errors="surrogatepass")


def check_soon(home: _native.Home, request: bytes) -> asyncio.Future[_Checked]:
    loop = asyncio.get_running_loop()
    queue, verdict = (home, loop), loop.create_future()
    batch = _newest.get(queue)
    if batch is None or not batch.add(request, verdict):
        _Batch(queue, 2 * batch.size if batch else 0, request, verdict)
    return verdict


class _Batch:
    """Takes requests until it is full, or a thread of the loop's pool starts on it."""

    def __init__(
        self, queue: _Queue, size: int, request: bytes, verdict: asyncio.Future[_Checked]
    ) -> None:
        self._queue, self.size = queue, min(max(size, _SMALLEST), _LARGEST)
        self._requests, self._verdicts = [request], [verdict]
        self._lock = threading.Lock()
        with self._lock:
            queue[1].run_in_executor(None, self._check).add_done_callback(self._answer)
            _newest[queue] = self

    def add(self, request: bytes, verdict: asyncio.Future[_Checked]) -> bool:
        with self._lock:
            if len(self._requests) >= self.size:
                return False
            self._requests.append(request)
            self._verdicts.append(verdict)
            return True

    def _check(self) -> list[_Checked]:
        with self._lock:
            self.size = 0
        if _newest.get(self._queue) is self:
            _newest.pop(self._queue, None)
        return [read_verdict(*members) for members in self._queue[0].check_all(self._requests)]

    def _answer(self, checked: asyncio.Future[list[_Checked]]) -> None:
        for at, verdict in enumerate(self._verdicts):
            if checked.cancelled() or verdict.done():
                verdict.cancel()
            elif error := checked.exception():
                verdict.set_exception(error)
            else:
                verdict.set_result(checked.result()[at])
