"""Finds the texts in a body, cleans them for their author, and encloses them for their reader.

Each text part of a message is a text. All the text parts of an artifact are one text, as a stored
task does not show which of them were chunks.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from a2a.types import Artifact, Part, TaskArtifactUpdateEvent
from google.protobuf.message import Message as Body

from .. import _native
from .._errors import Error
from .._home import Home


def texts(body: Body) -> Iterator[Part | Artifact]:
    """Every artifact, and every other part that has text, wherever it stands."""
    if isinstance(body, Artifact) or (isinstance(body, Part) and body.text):
        yield body
        return
    for field, value in body.ListFields():
        if field.message_type and field.message_type.file is body.DESCRIPTOR.file:
            for inner in [value] if isinstance(value, Body) else value:
                # A map gives its keys. None holds parts.
                if isinstance(inner, Body):
                    yield from texts(inner)


def has_text(artifact: Artifact) -> bool:
    return any(part.text for part in artifact.parts)


def appends(body: object) -> bool:
    return isinstance(body, TaskArtifactUpdateEvent) and body.append


class Cleaner:
    """Removes a terminal's escapes from what an agent sends, even those that a chunk's end cuts."""

    def __init__(self) -> None:
        self._unfinished: dict[str, str] = {}

    def clean(self, body: Body) -> None:
        for text in texts(body):
            if isinstance(text, Part):
                text.text = _native.clean(text.text)
                continue
            rest = self._unfinished.get(text.artifact_id, "") if appends(body) else ""
            for part in text.parts:
                if part.text:
                    part.text, rest = _native.clean_chunk(rest + part.text)
            self._unfinished[text.artifact_id] = rest


class Boundaries:
    """Applies the text rules to the bodies of one call, and the boundary too if it `wraps`.

    Each text is a `step` of its own, so that in warn mode one that fails passes as it came.
    """

    def __init__(
        self, home: Home, signer: str, step: Callable[[], AbstractContextManager[None]], wraps: bool
    ) -> None:
        self._home, self._signer, self._step, self._wraps = home, signer, step, wraps
        self.open: dict[str, _native.Enclosure] = {}
        self._failed: set[str] = set()

    def enclose(self, body: Body, *, continues: bool = False) -> None:
        """`continues` says that more may be appended to the body's artifacts."""
        for text in texts(body):
            with self._step():
                if isinstance(text, Part):
                    self._write([text], self._home._enclose(self._signer, [text.text]))
                    continue
                if not appends(body):
                    self.open.pop(text.artifact_id, None)
                    self._failed.discard(text.artifact_id)
                if text.artifact_id not in self._failed:
                    self._enclose_chunk(text, last=not continues)

    def release(self, artifact: Artifact) -> None:
        """Gives up on an artifact, and puts what was held back in front of this chunk."""
        self._failed.add(artifact.artifact_id)
        enclosure = self.open.pop(artifact.artifact_id, None)
        if self._wraps and enclosure and enclosure.held():
            part = _text_parts(artifact)[0]
            part.text = enclosure.held() + part.text

    def _enclose_chunk(self, artifact: Artifact, *, last: bool) -> None:
        id = artifact.artifact_id
        if not has_text(artifact) and not (last and id in self.open):
            return
        try:
            if id not in self.open:
                self.open[id] = _native.Enclosure(self._home._native, self._signer)
            parts = _text_parts(artifact) if self._wraps else list(artifact.parts)
            self._write(parts, self.open[id].push([part.text for part in parts], last))
        except Error:
            self.release(artifact)
            raise
        if last:
            del self.open[id]

    def _write(self, parts: list[Part], enclosed: list[str]) -> None:
        if self._wraps:
            for part, text in zip(parts, enclosed, strict=True):
                part.text = text


def _text_parts(artifact: Artifact) -> list[Part]:
    """The parts with text. Failing those, an empty one, to carry the end of a boundary."""
    parts = [part for part in artifact.parts if part.HasField("text")]
    return [part for part in parts if part.text] or parts[-1:] or [artifact.parts.add(text="")]
