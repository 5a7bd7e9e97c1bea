"""A stream's chunks are each checked, and share a few records of the log."""

import asyncio
import json
import os
from contextlib import aclosing
from pathlib import Path

import pytest
from a2a.helpers import get_stream_response_text
from test_a2a_support import (
    END,
    Executor,
    Relay,
    counting,
    every_binding,
    logged,
    request,
    send,
    sha256,
    states,
    swap,
)

import handseal
from handseal._hashed import discard

pytest_plugins = ["test_a2a_support"]
pytestmark = pytest.mark.anyio


@pytest.fixture
async def server(serve):
    """With no `keep`, it seals on the event loop."""
    return await serve("writer", agent=Executor(counting(200)), keep=discard)


@every_binding
async def test_a_long_stream_has_a_few_records(homes, server, binding):
    events = await send(server.client(True, binding=binding))
    text = "".join(map(get_stream_response_text, events))
    assert text.endswith("---\n" + "".join(f"{number} " for number in range(200)) + END)
    assert len(logged("researcher", "agent.message.verify")) < 5
    assert states(homes["researcher"]) == ["accepted"] and homes["researcher"].verify()


async def test_a_changed_chunk_is_never_seen(server):
    client, seen = server.client(True, Relay(back=swap(b'"190 "', b'"999 "'))), []
    with pytest.raises(handseal.Refused) as refusal:
        async for event in client.send_message(request()):
            seen.append(get_stream_response_text(event))
            await asyncio.sleep(0)
    assert (refusal.value.code, seen[-1]) == ("payload-mismatch", "189 ")


def fork(home):
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)


@pytest.mark.parametrize("end", [handseal.Home.close, fork])
async def test_an_outsider_ties_an_abandoned_stream_to_its_signer(homes, server, command, end):
    kept = []
    client = server.client(True, Relay(), keep=kept.append)
    async with aclosing(client.send_message(request())) as events:
        async for event in events:
            if get_stream_response_text(event) == "9 ":
                break
    end(homes["researcher"])
    seal = [hashed.content for hashed in kept if hashed.kind == "seal"][-1]
    Path("seal").write_bytes(seal)
    verify = ["--store", "logs/researcher", "verify", "--payload", "seal"]
    # The open handoff is a warning.
    assert "was signed in" in command(*verify, home="homes/researcher", status=2)

    # As "Answers in chunks" in docs/adapters.md says.
    files, texts = {sha256(hashed.content.decode()): hashed.content for hashed in kept}, []
    while seal:
        statement = json.loads(seal)
        artifact = json.loads(files[statement["sha256"]]).get("artifact", {})
        texts[:0] = [part["text"] for part in artifact.get("parts", [])]
        seal = files.get(statement["after"])
    assert "".join(texts) == "0 1 2 3 4 5 6 7 8 9 "
    assert (
        statement["after"] == logged("writer", "agent.message.verify")[0]["envelope"]["signature"]
    )
