"""The values that a guarded LangGraph state can hold."""

import random
import re
import threading
from collections import deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Annotated
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
import test_langgraph_support as support
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import Item
from langgraph.types import Send
from pydantic import BaseModel, SecretBytes, SecretStr
from test_langgraph_support import (
    ONE,
    THREAD,
    State,
    build,
    diamond,
    guarded,
    handoffs,
    log,
    never,
    refused,
    stored,
    tamper,
    writing,
)

from handseal._canonical import canonical
from handseal.langgraph import guard

home, run, no_tracing = support.home, support.run, support.no_tracing


class Colour(Enum):
    RED = 9


class Model(BaseModel):
    held: object


@dataclass
class Record:
    held: object


class Client:
    def __init__(self, held):
        self.held = held

    def __repr__(self):
        return f"Client({self.held!r})"


Pair = namedtuple("Pair", "left right")
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
KEYS = [
    "a",
    "é",
    "1",
    1,
    -7,
    2.5,
    None,
    False,
    b"\xff",
    (1, "a"),
    Colour.RED,
    UUID(int=5),
    NOON,
    NOON.date(),
]
LEAVES = [
    *KEYS,
    *("", "Half \ud83d", "\x00\x1b[0m", "🌊", 2**64 - 1, float("nan"), float("-inf"), -0.0),
    *(bytearray(b"\xfe"), Decimal("1.10"), Path("a/b"), re.compile("a+", re.IGNORECASE)),
    *(time(1, 2), timedelta(-1, 5), timezone(timedelta(hours=2)), ZoneInfo("UTC")),
    *(ip_address("2001:db8::1"), ip_network("192.0.2.0/24"), KeyError("a")),
    *(SecretStr("1234"), SecretBytes(b"\xff"), AIMessage("Hi", id="1"), Document("Page")),
    Item(value={"a": 1}, key="k", namespace=("n",), created_at=NOON, updated_at=NOON),
]


def random_value(chance, leaves, depth=3):
    if depth == 0 or chance.random() < 0.2:
        return chance.choice(leaves)
    items = [random_value(chance, leaves, depth - 1) for _ in range(chance.randint(1, 3))]
    keys = chance.sample(KEYS, len(items))
    # LangGraph itself does not give back a set that holds a tuple.
    members = {key for key in keys if not isinstance(key, tuple)}
    return chance.choice(
        [items, tuple(items), deque(items), dict(zip(keys, items)), members, frozenset(members)]
        + [Model(held=items), Record(items), Pair(items, None), Send("node", items)]
    )


def arrays():
    np = pytest.importorskip("numpy")
    grid = np.arange(6.0).reshape(2, 3)
    return [grid, grid.T, grid[:, ::2], np.array(["é"]), np.array(True), np.zeros(0, "int8")]


def outputs(value, route, protect, serde=None):
    """What a graph gives when it carries `value` across a pause at each step."""
    if route == "send":
        builder = build([], researcher=writing(), writer=lambda arg: {"found": [arg]})
        builder.add_conditional_edges("researcher", lambda state: [Send("writer", value)] * 2)
    else:
        nodes = {
            "researcher": lambda state: {"notes": value},
            "writer": lambda s: {"found": [value]},
        }
        builder = diamond(**nodes, scout=writing(found=[1])) if route == "join" else build(**nodes)
    graph = protect(builder.compile(InMemorySaver(serde=serde), interrupt_before="*"))
    graph.invoke({}, THREAD)
    while graph.get_state(THREAD).next:
        graph.invoke(None, THREAD)
    return repr(graph.get_state(THREAD).values)


@pytest.mark.parametrize("route", ["edge", "join", "send"])
def test_each_kind_of_value_crosses_a_checkpoint_as_it_does_unguarded(home, route):
    value = [LEAVES, dict.fromkeys(KEYS, 1), *({key: 1} for key in KEYS), *({key} for key in KEYS)]
    assert outputs(value, route, lambda graph: guard(graph, home)) == outputs(
        value, route, lambda graph: graph
    )


@pytest.mark.parametrize("seed", range(45))
def test_a_random_value_crosses_a_checkpoint_as_it_does_unguarded(home, seed):
    value = random_value(random.Random(seed), LEAVES + arrays())
    route = ["edge", "join", "send"][seed % 3]
    assert outputs(value, route, lambda graph: guard(graph, home)) == outputs(
        value, route, lambda graph: graph
    )


def test_an_object_that_only_pickle_can_store_is_signed(home):
    value, serde = [Client({1: 2**70}), Client, len], JsonPlusSerializer(pickle_fallback=True)
    assert "Client({1: 1180591620717411303424})" in outputs(
        value, "edge", lambda graph: guard(graph, home), serde
    )


def test_different_values_have_different_bytes():
    grid, *others = arrays()
    values = [grid, grid + 1, grid.reshape(3, 2), grid.view("int64"), *others]
    values += [Client(1), Client(2), {1: 1, "1": 2}, {1: 2, "1": 1}, {(1,): 1}, {(2,): 1}]
    assert len({canonical(value) for value in values}) == len(values)
    assert (
        canonical({"b": {2: None}, "a": {1: 1, "1": 2}})
        == b'{"a":{"pairs":[["1",2],[1,1]]},"b":{"2":null}}'
    )


@pytest.mark.parametrize("value", [threading.Lock(), iter("ab")], ids=["lock", "iterator"])
@pytest.mark.parametrize("node", ["researcher", "writer"])
def test_a_value_with_no_exact_bytes_is_refused_by_its_key(home, node, value):
    builder = build(**{node: lambda state: {"notes": [value]}})
    with refused("malformed", 'the key "notes"'):
        guard(builder.compile(), home).invoke({})
    assert guard(builder.compile(), home, keys=["messages"]).invoke({})["notes"] == [value]


class Keyed(State, total=False):
    api_key: Annotated[str, UntrackedValue(str)]


@pytest.mark.parametrize("pause", [[], ["writer"]])
def test_an_untracked_value_in_a_send_stays_out_of_the_checkpoint(home, pause):
    kept, given = [], []
    builder = build(
        [], Keyed, researcher=writing(api_key="sk-123"), writer=lambda s: given.append(s)
    )
    builder.add_conditional_edges("researcher", lambda state: [Send("writer", state)] * 2)
    graph = guarded(home, builder, pause, keep=kept.append)
    graph.invoke({}, THREAD)
    graph.invoke(None, THREAD)
    assert [state.get("api_key") for state in given] == [None if pause else "sk-123"] * 2
    assert "sk-123" not in repr([*graph.checkpointer.list(THREAD), [each.content for each in kept]])
    assert handoffs(home) == ONE * 2


SECRETS = {
    "text": SecretStr,
    "bytes": lambda text: SecretBytes(text.encode()),
    "nested": lambda text: deque([Model(held=SecretStr(text))]),
}


@pytest.mark.parametrize("kind", SECRETS)
def test_a_changed_secret_is_refused(home, kind):
    graph = guarded(
        home, build(researcher=writing(notes=SECRETS[kind]("pin")), writer=never), ["writer"]
    )
    graph.invoke({}, THREAD)
    with refused("unsigned"):
        graph.update_state(THREAD, {"notes": SECRETS[kind]("nip")})
    for salt in {}, {"handseal-langgraph-v3-salt": ""}:
        tamper(graph, notes=SECRETS[kind]("nip"), **salt)
        with refused("payload_mismatch"):
            graph.invoke(None, THREAD)


@pytest.mark.parametrize("kind", SECRETS)
def test_keep_can_neither_read_nor_guess_a_secret(home, kind):
    kept = []
    for _ in "12":
        builder = build(researcher=writing(notes=SECRETS[kind]("my pin")), writer=writing())
        graph = guarded(home, builder, keep=kept.append)
        graph.invoke({}, THREAD)
        salt = stored(graph).checkpoint["channel_values"]["handseal-langgraph-v3-salt"]
        seen = repr([each.content for each in kept]) + log()
        assert "my pin" not in seen and salt not in seen
    # A guess could be tested only if the same secret gave the same bytes.
    assert kept[0].content != kept[2].content
