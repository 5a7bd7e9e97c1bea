"""The exceptions that handseal raises."""


class Error(Exception):
    """The base of handseal's exceptions. A message that fails its check is a `Verdict` instead."""


class Refused(Error, ValueError):
    """The rules said no, and would again. `code` names the rule, such as `payload_mismatch`."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class HomeError(Error):
    """A folder, config, key, log or other file is missing, damaged or wrongly named."""


class StoreError(Error):
    """The store or a signer failed. Try again: a handoff step is safe to repeat."""
