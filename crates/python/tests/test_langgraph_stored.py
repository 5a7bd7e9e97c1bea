"""Threads that an earlier handseal paused still resume. Never make their fixtures again."""

import base64
import hashlib
import json
import operator
import shutil
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
import test_langgraph_support as support
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt
from pydantic import SecretStr
from test_langgraph_support import handoffs, refused, tamper

import handseal
from handseal.langgraph import guard

no_tracing = support.no_tracing

STORED = Path(__file__).parents[3] / "fixtures/stored"
PKCS8_PREFIX = bytes.fromhex("302e020100300506032b657004220420")
SPKI_PREFIX = bytes.fromhex("302a300506032b6570032100")


class State(TypedDict, total=False):
    route: str
    pin: SecretStr
    messages: Annotated[list, add_messages]
    found: Annotated[list, operator.add]


def team(home, saver, **options):
    """`ops` asks a person, after an edge, after `Send`s, after a join or inside a subgraph."""

    def ask(state):
        return {"found": [interrupt("Go on?")]}

    def route(state):
        routes = {"send": [Send("ops", {"n": n}) for n in (1, 2)], "join": ["left", "right"]}
        return (routes | {"subgraph": "inner"}).get(state["route"], "ops")

    inner = StateGraph(State).add_sequence([("first", lambda state: None), ask])
    builder = StateGraph(State).add_node("ops", ask)
    builder.add_node("main", lambda state: {"pin": SecretStr("1234"), "messages": [("ai", "Hi")]})
    builder.add_node("left", lambda state: {"found": ["left"]})
    builder.add_node("right", lambda state: {"found": ["right"]})
    builder.add_node("inner", inner.add_edge(START, "first").compile())
    builder.add_edge(START, "main").add_conditional_edges("main", route)
    builder.add_edge(["left", "right"], "ops")
    agents = {"left": "main", "right": "ops", "inner": "ops"}
    return guard(builder.compile(saver), home, agents=agents, **options)


def stored_home(version):
    """The home of `stored/1`, with the log of these threads and the keys that fixtures derive."""
    shutil.copytree(STORED / "1", "state", ignore=shutil.ignore_patterns("chain"))
    shutil.copytree(STORED / version / "langgraph/chain", "state/chain")
    files = {"log": "log-key", "main": "agent-keys/main", "ops": "agent-keys/ops"}
    secrets = {f"{file}.json": key_file(name) for name, file in files.items()}
    Path("state/secrets/agent-keys").mkdir(parents=True)
    for file, text in (secrets | {"audit-chain.key": seed("chain").hex() + "\n"}).items():
        Path("state/secrets", file).touch(0o600)
        Path("state/secrets", file).write_text(text)
    return handseal.Home("state")


def seed(name):
    return hashlib.sha256(f"fixture key {name}".encode()).digest()


def key_file(name):
    def pem(label, der):
        return f"-----BEGIN {label}-----\n{base64.b64encode(der).decode()}\n-----END {label}-----\n"

    public = Ed25519PrivateKey.from_private_bytes(seed(name)).public_key().public_bytes_raw()
    key = {
        "version": 1,
        "deviceId": hashlib.sha256(public).hexdigest(),
        "publicKeyPem": pem("PUBLIC KEY", SPKI_PREFIX + public),
        "privateKeyPem": pem("PRIVATE KEY", PKCS8_PREFIX + seed(name)),
        "createdAtMs": 0,
    }
    return json.dumps(key)


def stored_saver(version):
    saver = InMemorySaver()
    for line in (STORED / version / "langgraph/checkpoints").read_text().splitlines():
        config, checkpoint, metadata, writes = saver.serde.loads_typed(
            ("msgpack", base64.b64decode(line))
        )
        config = saver.put(config, checkpoint, metadata, checkpoint["channel_versions"])
        for task, task_writes in writes.items():
            saver.put_writes(config, task_writes, task)
    return saver


def resume(graph, thread, **edit):
    config = {"configurable": {"thread_id": thread}}
    answers = {each.id: "Yes" for each in graph.get_state(config).interrupts}
    return graph.invoke(Command(resume=answers, **edit), config)["found"]


FOUND = {
    "edge": ["Yes"],
    "send": ["Yes"] * 2,
    "join": ["left", "right", "Yes"],
    "subgraph": ["Yes"],
}


@pytest.mark.parametrize("edit", [{}, {"update": {"route": "edited"}}], ids=["as is", "edited"])
@pytest.mark.parametrize("version, more", [("1", {}), ("3", {"edit": ["Mine", "Yes"]})])
def test_a_stored_thread_resumes_and_its_log_verifies(version, more, edit):
    home = stored_home(version)
    graph = team(home, stored_saver(version), editor="main")
    assert {thread: resume(graph, thread, **edit) for thread in FOUND | more} == FOUND | more
    # The home has one open handoff that belongs to no graph.
    assert [state for _, _, state in handoffs(home) if state not in ("done", "cancelled")] == [
        "acknowledged"
    ]


@pytest.mark.parametrize("thread", ["edge", "join"])
@pytest.mark.parametrize("version", ["1", "3"])
def test_a_stored_thread_is_still_checked(version, thread):
    graph = team(stored_home(version), stored_saver(version))
    tamper(graph, {"configurable": {"thread_id": thread}}, route="other")
    with refused("conflicting_records"):
        resume(graph, thread)
