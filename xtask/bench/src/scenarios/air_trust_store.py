"""Has air-trust write a large store: air_trust_store.py FILE KEY handoffs|events COUNT."""

import secrets
import sqlite3
import sys
import uuid
from collections.abc import Iterator
from itertools import count, islice
from unittest.mock import patch

from air_trust.chain import AuditChain
from air_trust.events import AgentIdentity, Event
from air_trust.keys import compute_payload_hash, generate_keypair


class OneTransaction(sqlite3.Connection):
    """Saves the minutes that air-trust spends on connecting and syncing for each record."""

    def commit(self) -> None:
        pass

    def close(self) -> None:
        pass


def handoffs() -> Iterator[Event]:
    asker, doer = (AgentIdentity(name, "ops") for name in ("researcher", "writer"))
    for agent in (asker, doer):
        generate_keypair(agent.fingerprint)
    for number in count():
        interaction = str(uuid.uuid4())
        for step, author, other, payload in (
            ("request", asker, doer, "task"),
            ("ack", doer, asker, "task"),
            ("result", doer, asker, "output"),
        ):
            yield Event(
                type=f"handoff_{step}",
                framework="raw_python",
                identity=author,
                interaction_id=interaction,
                counterparty_id=other.fingerprint,
                payload_hash=compute_payload_hash(f"{payload} {number}"),
                nonce=secrets.token_hex(16),
            )


def events() -> Iterator[Event]:
    for number in count():
        yield Event(
            type="llm_call",
            framework="raw_python",
            agent="researcher",
            tokens={"prompt": number, "completion": 40, "total": number + 40},
            cost=number / 1e6,
            input_preview=f"Summarise the figures in table {number}.",
        )


def main(path: str, key: str, kind: str, records: str) -> None:
    chain = AuditChain(db_path=path, signing_key=key)
    db = sqlite3.connect(path, factory=OneTransaction)
    with patch("sqlite3.connect", lambda _: db):
        for event in islice({"handoffs": handoffs, "events": events}[kind](), int(records)):
            chain.write(event)
    db.execute("COMMIT")


if __name__ == "__main__":
    main(*sys.argv[1:])
