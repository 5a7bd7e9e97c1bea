"""Preparing a text for signing."""

from . import _native
from ._records import exact


def clean(text: str) -> str:
    """The text without a terminal's colours and other escapes, which a receiver would refuse."""
    return _native.clean(exact(text))
