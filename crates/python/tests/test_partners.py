"""Two organisations, each with its own owner, log and `assistant`, and a third party."""

import asyncio
import json
import threading
import time
from contextlib import AsyncExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, TaskState
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError
from test_a2a_support import (
    BOUNDARY,
    Executor,
    Relay,
    Server,
    anyio_backend,
    both_ways,
    counting,
    every_binding,
    request,
    send,
)

import handseal
from handseal.a2a import Signer

__all__ = ["anyio_backend"]


def company(name, rule):
    home = handseal.Home.init(name, "assistant", org=name)
    config = json.loads(Path(name, "handseal.json").read_text())
    config["agents"]["messaging"]["rules"] = [rule]
    config["agents"]["messaging"]["signing"]["partnerPollSeconds"] = 1
    Path(name, "handseal.json").write_text(json.dumps(config))
    return home


def owner(home):
    return home.owners_list()[0].public_key


@pytest.fixture
def orgs():
    """Each has one rule."""
    asks = {"from": "assistant", "to": "assistant@globex"}
    acme, initech = company("acme", asks), company("initech", asks)
    globex = company("globex", {"from": "assistant@*", "to": "assistant"})
    for home, other in [(acme, globex), (globex, acme), (initech, globex), (globex, initech)]:
        home.partners_add(other.org, owner(other))
        assert home.partners_import(other.org_bundle()) == "changed"
    yield acme, globex, initech
    for home in (acme, globex, initech):
        home.close()


@pytest.fixture
async def server(orgs):
    async with AsyncExitStack() as stack:
        server = Server({"assistant": orgs[1]}, "assistant", stack)
        yield await stack.enter_async_context(server.running())


def client(server, home, **options):
    server.homes["assistant"] = home
    return server.client(sender="assistant", to="Assistant@Globex", **options)


def settle(acme, globex, id):
    Path("a.proof").write_text(acme.prove(id))
    Path("g.proof").write_text(globex.prove(f"{id}@acme"))
    partners = {"globex": owner(globex)}
    return handseal.verify("a.proof", "g.proof", owner=owner(acme), partners=partners)


def test_a_task_by_tokens(orgs):
    acme, globex, _ = orgs
    request = acme.agent("assistant").handoff_request("assistant@globex", "Quote", id="job")
    assert (request.interaction_id, request.author) == ("job", "assistant")
    with globex.agent("assistant").working_on(request.token, "Quote") as work:
        work.output = "1,200 EUR"
    assert (work.ack.interaction_id, work.ack.counterparty) == ("job@acme", "assistant@acme")
    assert acme.handoff_record(work.ack.token).author == "assistant@globex"
    globex.handoff_record(acme.agent("assistant").handoff_accept(work.result, "1,200 EUR").token)

    report = settle(acme, globex, "job")
    assert report.severity is None
    assert [(it["agent"], it["given"]) for it in report["signers"]] == [
        ("assistant@acme", True),
        ("assistant@globex", True),
    ]
    assert not acme.verify(partners={"globex": owner(acme)})
    [listed] = acme.partners_list()
    assert (listed.state, listed.agents) == ("active", ["assistant@globex"])
    acme.partners_remove("globex")
    with pytest.raises(handseal.Refused, match="not a partner"):
        acme.partners_import(globex.org_bundle("1h"))


@pytest.mark.anyio
@every_binding
@both_ways
@pytest.mark.parametrize("script", ["task", "message"])
async def test_a_task_over_a2a_whose_plain_answer_is_in_either_proof(
    orgs, server, command, binding, streaming, script
):
    acme, globex, _ = orgs
    events = await send(client(server, acme, streaming=streaming, binding=binding), script)
    assert 'From: agent \\"assistant@globex\\"' in str(events) and BOUNDARY in str(events)
    [(caller, message)] = server.agent.got
    assert caller.name == "assistant@acme" and BOUNDARY in message.parts[0].text

    [handoff] = acme.handoff_list()
    assert handoff["state"] == "accepted"
    assert settle(acme, globex, handoff["interaction_id"]).severity is None
    keys = [f"--owner={owner(acme)}", f"--partner=globex={owner(globex)}"]
    for text, kind in [("The summary", "result"), ("Summarise the notes", "request")]:
        Path("text").write_text(text)
        for proof in ("a.proof", "g.proof"):
            found = json.loads(command("verify", *keys, proof, "--payload=text", "--json"))
            first = found["payload"]["matches"][0]
            # The server never gets the accept.
            assert (first["kind"], first["agreed"]) == (kind, kind == "request" or proof < "g")
    assert acme.verify().severity is None and globex.verify().severity is None


@pytest.mark.anyio
async def test_a_revocation_that_another_process_logs_stops_a_stream(orgs, server, command):
    acme, globex, _ = orgs
    seen = 0
    server.agent.execute = Executor(counting(40)).execute
    with pytest.raises(handseal.Refused) as refusal:
        # The relay holds the whole stream, so the server has signed it all by now.
        async for _ in client(server, acme, streaming=True, relay=Relay()).send_message(request()):
            seen += 1
            await asyncio.sleep(0.005)
            if seen == 20:
                globex.keys_revoke("assistant")
                Path("bundle").write_text(globex.org_bundle())
                command("partners", "import", "bundle", home="acme")
    assert (refusal.value.code, seen) == ("revoked", 20)


@pytest.mark.anyio
async def test_a_task_is_its_own_partners_alone(orgs, server):
    acme, globex, initech = orgs
    ours, theirs = client(server, acme), client(server, initech)
    [asked] = await send(ours, "ask")
    id = asked.task.id
    # It can open a handoff under the same id, which is its own.
    squatted = initech.agent("assistant").handoff_request("assistant@globex", "x", id=id)
    globex.handoff_record(squatted.token)
    with pytest.raises(TaskNotFoundError):
        await theirs.get_task(GetTaskRequest(id=id))
    assert not (await theirs.list_tasks(ListTasksRequest())).tasks
    [other] = await send(theirs, "ask")
    assert other.task.id != id

    assert [task.id for task in (await ours.list_tasks(ListTasksRequest())).tasks] == [id]
    [done] = await send(ours, "more", task_id=id, context_id=asked.task.context_id)
    assert done.task.status.state == TaskState.TASK_STATE_COMPLETED
    await theirs.cancel_task(CancelTaskRequest(id=other.task.id))
    assert globex.handoff_show(f"{other.task.id}@initech")["state"] == "failed"


@pytest.mark.anyio
async def test_a_call_that_no_rule_opens_or_no_fresh_bundle_backs_runs_nothing(orgs, server):
    acme, globex, _ = orgs
    with pytest.raises(handseal.Refused, match="may not message"):
        Signer(globex.agent("assistant"), "assistant@acme")
    globex.partners_import(acme.org_bundle("300ms"))
    ours = client(server, acme)
    while globex.partners_list()[0].state == "active":
        await asyncio.sleep(0.05)
    with pytest.raises(InvalidParamsError, match="partner-expired"):
        await send(ours)
    assert not server.agent.got


def test_an_open_home_polls_its_partners(orgs):
    acme, globex, _ = orgs

    class Publisher(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(globex.org_bundle().encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Publisher) as publisher:
        threading.Thread(target=publisher.serve_forever, daemon=True).start()
        acme.partners_add("globex", owner(globex), url=f"http://127.0.0.1:{publisher.server_port}")
        assert acme.partners_refresh() == {"globex": None}
        globex.keys_add("clerk")
        deadline = time.monotonic() + 60
        while "clerk@globex" not in acme.partners_list()[0].agents:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        publisher.shutdown()
    assert "refused" in acme.partners_refresh("globex")["globex"]
