"""A Python agent and a JavaScript agent, each in its own organisation, call each other over A2A.

a2a-interop.test.mjs runs this, with the Python package's tests on the path.
"""

import asyncio
import json
import subprocess
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from a2a import types
from a2a.types import AgentCard, Part, SendMessageRequest, TaskState
from conftest import own_folder
from google.protobuf import json_format
from test_a2a_support import (
    END,
    Server,
    anyio_backend,
    both_ways,
    data_part,
    every_binding,
    request,
)
from test_partners import client, orgs, owner, settle

import handseal

__all__ = ["anyio_backend", "orgs", "own_folder"]
pytestmark = [pytest.mark.anyio, every_binding]
PEER = Path(__file__).with_name("a2a-peer.mjs")

# The two languages sort these keys, and write these numbers and texts, differently.
DATA = {
    "\U0001f600": {"10": 1, "9": 2},
    "\uff01": [1e-7, 1.5e-5, 0.1 + 0.2, 2.0**-25, 5e-324, -0.0, 5.0],
    "large": [2.0**53 + 2, -(2.0**64), 1e21, 1.2345678901234568e20, 1.7976931348623157e308],
    "empty": [{}, [], "", None, False, 0],
    "text": "\x00\x7f\u2028\U0001f600 é",
}
PARTS = [
    {"data": DATA, "metadata": {}},
    {"raw": "+/8A", "filename": "é.bin", "mediaType": "application/octet-stream"},
    {"raw": ""},
    {"data": 0},
    {"url": "urn:example:a", "metadata": DATA},
]


@pytest.fixture(scope="module")
def process():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["node", PEER], **pipes) as process:
        yield process


@pytest.fixture
def node(process):
    def exchange(given):
        print(json.dumps(given), file=process.stdin, flush=True)
        answer = json.loads(process.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["result"]

    return lambda command, **given: asyncio.to_thread(exchange, {"command": command, **given})


class Pair:
    """Acme's assistant calls globex's. Bodies and answers are protobuf's JSON."""

    def __init__(self, orgs, node, binding, stack):
        self.acme, self.globex, self.node, self.binding = *orgs[:2], node, binding
        self.server = Server({"assistant": self.globex}, "assistant", stack)

    async def send(self, sent, streaming=False):
        return await self.call("sendMessage" + "Stream" * streaming, sent)


class PythonCalls(Pair):
    async def start(self):
        await self.node("open", path=str(Path("globex").absolute()))
        self.server.card = json_format.ParseDict(await self.node("serve"), AgentCard())
        self.server.listener.close()

    async def call(self, method, body):
        streaming = method.endswith("Stream")
        caller = client(self.server, self.acme, binding=self.binding, streaming=streaming)
        if isinstance(body, SendMessageRequest):
            return [json_format.MessageToDict(it) async for it in caller.send_message(body)]
        name = {"getAgentCard": "get_extended_agent_card"}.get(method, method)
        return json_format.MessageToDict(await getattr(caller, name.replace("T", "_t"))(body))

    async def got(self):
        return await self.node("got")


class NodeCalls(Pair):
    async def start(self):
        await self.node("open", path=str(Path("acme").absolute()))
        card = {"extended_agent_card": AgentCard(name="Assistant", skills=[{"id": "é"}])}
        self.server.listener.close()
        self.server = Server({"assistant": self.globex}, "assistant", self.server.stack, **card)
        await self.server.stack.enter_async_context(self.server.running())

    async def call(self, method, body):
        given = {"kind": body.DESCRIPTOR.name, "body": json_format.MessageToDict(body)}
        where = {"card": json_format.MessageToDict(self.server.card), "binding": self.binding}
        return await self.node("call", method=method, **where, **given)

    async def got(self):
        return [
            {"caller": who.name, "parts": json_format.MessageToDict(message)["parts"]}
            for who, message in self.server.agent.got
        ]


@pytest.fixture(params=[PythonCalls, NodeCalls])
async def pair(request, orgs, node, binding):
    async with AsyncExitStack() as stack:
        pair = request.param(orgs, node, binding, stack)
        await pair.start()
        yield pair


def parts_of(events):
    artifacts = [it for event in events for it in event.get("task", {}).get("artifacts", [])]
    artifacts += [it["artifactUpdate"]["artifact"] for it in events if "artifactUpdate" in it]
    return [part for artifact in artifacts for part in artifact["parts"]]


def assert_proven(pair):
    """Each side's proof holds alone, and the two agree."""
    for handoff in pair.acme.handoff_list():
        assert handoff["state"] == "accepted"
        assert settle(pair.acme, pair.globex, handoff["interaction_id"]).severity is None
        for proof, own, other in ("a", pair.acme, pair.globex), ("g", pair.globex, pair.acme):
            keys = {"owner": owner(own), "partners": {other.org: owner(other)}}
            assert handseal.verify(f"{proof}.proof", **keys).severity is None


@both_ways
async def test_a_task_with_values_on_which_the_languages_differ(pair, streaming):
    parts = [json_format.ParseDict(part, Part()) for part in PARTS]
    sent = request("echo", *parts, metadata={})
    sent.metadata.update(DATA)
    sent.configuration.history_length = 0
    events = await pair.send(sent, streaming)

    [got] = await pair.got()
    assert got["caller"] == "assistant@acme" and got["parts"][0]["text"].endswith(END)
    # JavaScript writes a large double with the fewest digits, which Python reads as an integer.
    for arrived in got["parts"][1:], parts_of(events)[: len(parts)]:
        assert json.loads(json.dumps(arrived), parse_int=float) == PARTS
    text = "".join(part.get("text", "") for part in parts_of(events))
    assert 'From: agent "assistant@globex"' in text and text.endswith("summary" + END)
    assert len(pair.acme.handoff_list()) == 1
    assert_proven(pair)


@both_ways
async def test_a_message_a_second_turn_and_a_cancel(pair, streaming):
    [answer] = await pair.send(request("message", Part(text=""), data_part(None)), streaming)
    assert answer["message"]["parts"][0]["text"].endswith("\nThe summary" + END)
    id = (await pair.send(request("ask"), streaming))[0]["task"]["id"]
    await pair.send(request("answer", task_id=id), streaming)
    assert len((await pair.call("getTask", types.GetTaskRequest(id=id)))["artifacts"]) == 1

    id = (await pair.send(request("ask again"), streaming))[0]["task"]["id"]
    cancelled = await pair.call("cancelTask", types.CancelTaskRequest(id=id))
    assert cancelled["status"]["state"] in ("TASK_STATE_CANCELED", TaskState.TASK_STATE_CANCELED)
    after = {"status_timestamp_after": {"seconds": 1}, "include_artifacts": False}
    assert (await pair.call("listTasks", types.ListTasksRequest(**after)))["totalSize"] == 2
    card = await pair.call("getAgentCard", types.GetExtendedAgentCardRequest())
    assert card["name"] == "Assistant" and len(pair.acme.handoff_list()) == 3
    assert_proven(pair)
