"""Has air-trust write a store: air_trust_writer.py FILE KEY JOURNAL_MODE.

It prints the number of records, and then adds a handoff for each line that it reads, printing
the new number. Until its input ends, it keeps the store open.
"""

import random
import secrets
import sqlite3
import struct
import sys
import uuid

import air_trust
from air_trust.chain import AuditChain
from air_trust.events import AgentIdentity, Event
from air_trust.keys import compute_payload_hash, generate_keypair

ASKER = AgentIdentity("researcher", "équipe")
DOER = AgentIdentity("writer", "ops", agent_version="2.1")


def hand_off(chain: AuditChain) -> None:
    interaction = str(uuid.uuid4())
    for step, author, other, payload in (
        ("request", ASKER, DOER, "task"),
        ("ack", DOER, ASKER, "task"),
        ("result", DOER, ASKER, "output"),
    ):
        event = Event(
            type=f"handoff_{step}",
            framework="raw_python",
            identity=author,
            interaction_id=interaction,
            counterparty_id=other.fingerprint,
            payload_hash=compute_payload_hash(payload),
            nonce=secrets.token_hex(16),
        )
        chain.write(event)


def awkward_values() -> dict[str, object]:
    """What a second implementation of Python's JSON is most likely to get wrong."""
    draw = random.Random(1)
    return {
        "any floats": struct.unpack("20000d", draw.randbytes(160_000)),
        "powers of two": [2.0**power for power in range(-1074, 1024)],
        "plain floats": [draw.random() * 10.0 ** draw.randint(-6, 18) for _ in range(5000)],
        "not finite": [float("nan"), float("inf"), float("-inf")],
        "integers": [0, -1, 2**64, -(10**400)],
        "names": {chr(point): None for point in [*range(256), *range(256, 0x110000, 251)]},
    }


def main(path: str, key: str, journal_mode: str) -> None:
    chain = AuditChain(db_path=path, signing_key=key)
    # air-trust connects anew for each write. While this connection lasts, a log keeps its rows.
    db = sqlite3.connect(path)
    db.execute(f"PRAGMA journal_mode = {journal_mode}").fetchall()

    def report() -> None:
        print(db.execute("SELECT count(*) FROM events").fetchall()[0][0], flush=True)

    for agent in (ASKER, DOER):
        generate_keypair(agent.fingerprint)
    with air_trust.session("report", chain):
        chain.write(Event(type="tool_call", framework="raw_python", meta=awkward_values()))
        hand_off(chain)
    report()
    for _ in sys.stdin:
        hand_off(chain)
        report()


if __name__ == "__main__":
    main(*sys.argv[1:])
