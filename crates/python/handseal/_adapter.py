"""What the adapters share: the agents behind a framework's names, and what a refusal does."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Literal, TypeAlias

from . import _native
from ._agent import Agent
from ._errors import Error, Refused, StoreError
from ._events import encode
from ._home import Home
from ._records import exact

Mode: TypeAlias = Literal["enforce", "warn"]

_MAX_LOGGED_CHARS = 1000
# Only the home knows whether that is the cure: the owner may be elsewhere.
_ADD_KEY = re.compile(r"`(handseal keys add [a-z0-9_-]+)`")


class Roster:
    """The agent that each of a framework's names signs as."""

    def __init__(self, home: Home, agents: Mapping[str, str] | None) -> None:
        self._home, self._chosen = home, agents or {}
        self._agents: dict[str, Agent] = {}
        self._names: dict[str, str] = {}

    def __getitem__(self, name: str) -> Agent:
        if name not in self._agents:
            self.add([name])
        return self._agents[name]

    def add(self, names: Iterable[str], edges: Iterable[tuple[str, str]] = ()) -> None:
        """Checks that each can sign, and that the rules admit each edge. One error tells all."""
        problems: list[tuple[str, Refused]] = []
        missing: list[str] = []
        for name in dict.fromkeys(names):
            try:
                self._agents[name] = self._agents.get(name) or self._find(name)
            except Refused as refusal:
                problems.append((f"{name!r}", refusal))
                missing += _ADD_KEY.findall(str(refusal))
        for sender, receiver in edges:
            try:
                if sender in self._agents and receiver in self._agents:
                    self._home._native.check_edge(self[sender].name, self[receiver].name)
            except Refused as refusal:
                problems.append((f"{sender!r} to {receiver!r}", refusal))
        if problems:
            lines = [f"{subject}: {refusal}" for subject, refusal in problems]
            if len(commands := dict.fromkeys(missing)) > 1:
                lines.append(f"To add them all, run:\n  {' && '.join(commands)}")
            lines.append("To have a name sign as another agent, pass agents={NAME: AGENT}.")
            raise Refused("\n".join(lines), problems[0][1].code)

    def _find(self, name: str) -> Agent:
        if name in self._chosen:
            agent = self._home.agent(self._chosen[name])
        else:
            agent = self._home.agent(_native.agent_id(exact(name)))
            # Only `agents=` may make two names into one agent.
            if (other := self._names.setdefault(agent.name, name)) != name:
                raise Refused(f'it and {other!r} would both sign as "{agent.name}"', "malformed")
        self._home._native.check_signer(agent.name)
        return agent


def near_miss(given: Collection[str], known: Iterable[str]) -> tuple[str, str] | None:
    """A given name that is not known, with the known one that it is probably meant for."""
    known = [*known]
    unused = {name.casefold(): name for name in known if name not in given}
    for name in given:
        if name not in known and (near := get_close_matches(name.casefold(), unused, 1, 0.8)):
            return name, unused[near[0]]
    return None


class Enforcement:
    """Lets a refusal through or, in warn mode, logs it and has the program go on."""

    def __init__(self, home: Home, adapter: str, mode: Mode) -> None:
        if mode not in ("enforce", "warn"):
            raise ValueError(f'the mode is "enforce" or "warn", not {mode!r}')
        self._home, self._adapter, self.warns = home, adapter, mode == "warn"

    @contextmanager
    def step(self, subject: str) -> Iterator[None]:
        """A block of checks or signatures for `subject`. In warn mode a failure ends only that."""
        try:
            yield
        except Error as error:
            if not self.warns:
                raise
            self._warn(subject, error)

    @contextmanager
    def own_step(self, subject: str) -> Iterator[None]:
        """A `step` that the plain program would not take, so warn mode survives any exception."""
        with self.step(subject):
            try:
                yield
            except Exception as error:
                if isinstance(error, Error) or not self.warns:
                    raise
                raise Error(f"{type(error).__name__}: {error}") from error

    def _warn(self, subject: str, error: Error) -> None:
        logger = logging.getLogger("handseal")
        logger.warning("%r goes on unguarded, in warn mode: %r", subject, str(error))
        detail = {
            "adapter": self._adapter,
            "subject": _loggable(subject),
            "code": _code(error),
            "message": _loggable(f"{subject} went on unguarded: {error}"),
        }
        try:
            self._home._native.append_event("adapter.warning", None, encode(detail), True)
        except Error as failure:
            logger.warning("that warning is not in the log: %s", failure)


def _code(error: Error) -> str:
    if isinstance(error, Refused):
        return error.code
    return "unavailable" if isinstance(error, StoreError) else "setup"


def _loggable(text: str) -> str:
    return text[:_MAX_LOGGED_CHARS].encode(errors="backslashreplace").decode()


def check_role_tokens(text: str, where: str) -> None:
    """Refuses a chat template's delimiter in what one agent wrote for another. Colours pass."""
    try:
        _native.check_role_tokens(text.encode(errors="surrogatepass"))
    except Refused as refusal:
        raise Refused(f"{where}: {refusal}", refusal.code) from None
