"""Writes and verifies handoffs under HOME: other_logs.py air-trust|signet-auth COUNT.

It prints the records a second of each, as JSON.
"""

import hashlib
import json
import secrets
import sys
import time
from collections.abc import Callable
from pathlib import Path

from air_trust.chain import AuditChain
from air_trust.events import AgentIdentity, Event
from air_trust.keys import compute_payload_hash, generate_keypair
from signet_auth import SigningAgent, audit_verify_chain, audit_verify_signatures

NAMES = ("researcher", "writer")
STEPS = (("handoff_request", 0), ("handoff_ack", 1), ("handoff_result", 1))

# Writes one step, given its type, author, handoff and payload; and counts the valid records.
Log = tuple[Callable[[str, int, str, str], object], Callable[[], int]]


def air_trust_log() -> Log:
    chain = AuditChain(db_path=str(Path.home() / "events.db"), signing_key="benchmark")
    agents = [AgentIdentity(name, "ops") for name in NAMES]
    for agent in agents:
        generate_keypair(agent.fingerprint)

    def write(step: str, author: int, handoff: str, payload: str) -> object:
        event = Event(
            type=step,
            framework="raw_python",
            identity=agents[author],
            interaction_id=handoff,
            counterparty_id=agents[1 - author].fingerprint,
            payload_hash=compute_payload_hash(payload),
            nonce=secrets.token_hex(16),
        )
        return chain.write(event)

    return write, lambda: len(STEPS) * int(chain.verify()["handoffs"]["interactions_complete"])


def signet_log() -> Log:
    """It has no handoffs, so each step is a signed receipt with the same fields."""
    folder = str(Path.home() / "signet")
    agents = [SigningAgent.create(name, signet_dir=folder) for name in NAMES]

    def write(step: str, author: int, handoff: str, payload: str) -> object:
        fields = {"id": handoff, "sha256": hashlib.sha256(payload.encode()).hexdigest()}
        return agents[author].sign(step, params=fields, target=NAMES[1 - author])

    def verify() -> int:
        return audit_verify_signatures(folder).valid if audit_verify_chain(folder).valid else 0

    return write, verify


def main(name: str, count: str) -> None:
    write, verify = {"air-trust": air_trust_log, "signet-auth": signet_log}[name]()
    records, start = len(STEPS) * int(count), time.perf_counter()
    for number in range(int(count)):
        for step, author in STEPS:
            write(step, author, f"handoff-{number}", f"task {number}")
    written = time.perf_counter()
    if verify() != records:
        sys.exit(f"{name} did not verify its own log")
    print(json.dumps([records / (written - start), records / (time.perf_counter() - written)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
