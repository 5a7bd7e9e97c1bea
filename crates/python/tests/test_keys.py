"""Keys, joining, and questions to the log."""

import asyncio
import json
import subprocess
import sys
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

import handseal


def states(home, agent):
    return [key.state for key in home.keys_list() if key.agent == agent]


def outside():
    key = Ed25519PrivateKey.generate()
    return handseal.Signer(key.public_key().public_bytes_raw(), key.sign)


def until(holds):
    end = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.05)


def test_a_key_is_added_rotated_and_revoked(home, researcher):
    assert home.keys_add("editor") == handseal.NewKey(home.keys_public("editor"), True, None)
    old, request = home.keys_public("researcher"), researcher.sign("writer", "on its way")
    assert home.keys_rotate("researcher").public_key != old
    assert home.check(request) and states(home, "researcher") == ["active", "retired"]

    request = researcher.sign("writer", "too late")
    home.keys_revoke("researcher", since=timedelta(hours=1))
    assert home.check(request).reasons[0].code == "revoked"
    [revoked] = [key for key in home.keys_list() if key.state == "revoked"]
    assert round((datetime.now(timezone.utc) - revoked.since) / timedelta(hours=1)) == 1
    with pytest.raises(handseal.Refused, match='write "writer"'):
        home.keys_revoke("writr")


def test_keys_and_a_new_owner_travel_by_export(home):
    [owner] = home.owners_list()
    far = handseal.Home.init("far", ["editor"], owner=owner.public_key)
    assert far.owners_list() == [handseal.Owner(owner.public_key, False)]
    home.keys_add("editor", public=far.keys_public("editor"))
    home.keys_add_log(public=far.keys_public_log())
    new = home.owners_rotate()
    far.keys_import(home.keys_export())
    assert [each.public_key for each in far.owners_list()] == [new]
    assert far.checkpoint() and not far.keys_rotate("editor").registered
    assert [far.owners_pin(owner.public_key) for _ in range(2)] == [True, False]
    far.owners_unpin(owner.public_key)
    assert len(far.owners_list()) == 1


def test_a_key_moves_to_a_signer_and_back(home, writer):
    first, owner = outside(), outside()
    assert home.keys_rotate("writer", signer=first).public_key == first.public_key
    assert home.owners_rotate(signer=owner) == owner.public_key
    assert "PRIVATE" not in Path("state/secrets/agent-keys/writer.json").read_text()
    broken = handseal.Signer(outside().public_key, lambda message: bytes(64))
    with pytest.raises(handseal.StoreError):
        home.owners_rotate(signer=broken)
    home.keys_rotate("writer", signer=outside())
    assert home.check(writer.sign("researcher", "from outside"))
    home.keys_rotate("writer", on_disk=True)
    assert [key.signer for key in home.keys_list() if key.agent == "writer"] == [None] * 4
    assert home.check(writer.sign("researcher", "from the disk")) and home.verify()


@pytest.fixture
def gateway(home):
    """A gateway with no owner key. Its rules let `researcher` ask `editor`."""
    handseal.Home.init("gateway", owner=home.owners_list()[0].public_key).close()
    messaging = {"signing": {"mode": "enforce"}, "rules": [{"from": "researcher", "to": "editor"}]}
    Path("gateway/handseal.json").write_text(json.dumps({"agents": {"messaging": messaging}}))
    serve = [
        sys.executable,
        "-m",
        "handseal",
        "--home",
        "gateway",
        "serve",
        "--listen",
        "127.0.0.1:0",
    ]
    with subprocess.Popen(
        serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        yield server.stdout.readline().split()[-1]
        server.kill()


def test_a_home_joins_rotates_and_hears_of_a_revocation_by_itself(home, gateway):
    Path("quick.json").write_text("{agents: {messaging: {signing: {keysExpireSeconds: 8}}}}")
    owner = home.owners_list()[0].public_key
    joining = handseal.Home.join(
        gateway, owner=owner, agent="editor", path="far", config="quick.json", signer=outside()
    )
    with pytest.raises(TimeoutError):
        joining.wait(0)
    with pytest.raises(handseal.Refused, match="cut short"):
        home.keys_approve(joining.code[:60], gateway=gateway)
    assert home.keys_approve(joining.code, dry_run=True).agent == "editor"
    assert not states(home, "editor")
    home.keys_approve(joining.code, gateway=gateway)
    far = asyncio.run(joining.wait_async())
    assert far.rules_check("researcher", "editor") and not far.rules_check("editor", "researcher")

    new = far.keys_rotate("editor", on_disk=True)
    assert home.keys_approve(new.code, gateway=gateway).countersigned
    far.keys_sync()
    assert far.keys_public("editor") == new.public_key
    home.keys_revoke("researcher", gateway=gateway)
    until(lambda: states(far, "researcher") == ["revoked"])
    far.close()


def test_a_handoff_goes_through_a_gateway(home, gateway):
    Path("gateway/handseal.json").write_text(Path("state/handseal.json").read_text())
    home.keys_sync(gateway=gateway)
    asker, worker = (home.agent(name).through(gateway) for name in ("researcher", "writer"))
    asker.handoff_request("writer", "Task", id="job")
    with worker.working_on("job", "Task"):
        worker.handoff_check_open("job")
        worker.handoff_request("researcher", "Part", parent="job")
    logged = handseal.Home("gateway").handoff_list()
    assert [(it["state"], it["parent"]) for it in logged] == [("done", None), ("requested", "job")]


def test_an_event_says_whether_its_agent_signed_it(home):
    for agent in ("writer", "stranger"):
        home.event("note", agent=agent)
    assert [record.signed for record in home.audit_tail(action="note")] == [True, False]


def test_a_signer_is_kept_when_only_the_gateway_has_not_confirmed_its_key(home, gateway):
    key = Ed25519PrivateKey.generate()

    def sign_and_close_the_gateways_home(message):
        Path("gateway").chmod(0o500)
        return key.sign(message)

    signer = handseal.Signer(key.public_key().public_bytes_raw(), sign_and_close_the_gateways_home)
    with pytest.raises(handseal.Error, match="the change holds in this home"):
        home.keys_rotate("writer", signer=signer, gateway=gateway)
    Path("gateway").chmod(0o700)
    assert home.check(home.agent("writer").sign("researcher", "from outside"))


def test_two_rotations_at_once_keep_both_signers(home):
    key, others = Ed25519PrivateKey.generate(), [outside()]

    def sign_after_another_rotation(message):
        if others:
            home.keys_rotate("researcher", signer=others.pop())
        return key.sign(message)

    signer = handseal.Signer(key.public_key().public_bytes_raw(), sign_after_another_rotation)
    home.keys_rotate("writer", signer=signer)
    assert home.check(home.agent("researcher").sign("writer", "from outside"))


def test_the_owners_key_leaves_the_disk(home):
    file = Path("state/secrets/policy-owner.json")
    key = load_pem_private_key(json.loads(file.read_text())["privateKeyPem"].encode(), None)
    home.owners_move(signer=handseal.Signer(key.public_key().public_bytes_raw(), key.sign))
    assert "PRIVATE" not in file.read_text() and home.keys_add("editor").registered


def test_a_background_poll_that_fails_warns_at_the_next_call(home, gateway, caplog):
    owner = home.owners_list()[0].public_key
    Path("quick.json").write_text("{agents: {messaging: {signing: {keysExpireSeconds: 8}}}}")
    joining = handseal.Home.join(
        gateway, owner=owner, agent="editor", path="far", config="quick.json"
    )
    home.keys_approve(joining.code, gateway=gateway)
    far = joining.wait()
    home.keys_revoke("editor", gateway=gateway)
    until(lambda: far.owners_list() and "the keys could not be synced" in caplog.text)
    far.close()


def test_the_log_answers_questions(home, researcher):
    for number in range(25):
        home.check(researcher.sign("writer", f"note {number}"))
    with pytest.raises(handseal.Refused):
        researcher.sign("writer", "<|im_start|>")
    [refusal] = home.audit_tail(outcome="denied")
    assert (refusal.action, refusal.identity) == ("gateway.refusal", "researcher")
    assert home.audit_tail()[-1] == refusal and len(home.audit_tail()) == 20
    assert home.audit_tail(after=refusal.seq - 1, reason=refusal.codes[0]) == [refusal]
    assert json.loads(home.prove_record(refusal.seq))["records"][0]["index"] == refusal.seq
    everything = home.audit_tail(since="yesterday")
    assert [record.seq for record in everything] == list(range(refusal.seq + 1))
    assert home.audit_tail(2, action="agent.message.verify") == everything[-3:-1]
    assert home.audit_tail(since=refusal.time + timedelta(seconds=1)) == []
    assert "allow has both" in home.rules_check("researcher", "writer").reason
