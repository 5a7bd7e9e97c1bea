"""Handoffs from Python."""

import hashlib
import json
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

import handseal


def refusal(step, *args, **options):
    with pytest.raises(handseal.Refused) as refused:
        step(*args, **options)
    return refused.value.code


def test_text_bytes_and_a_file_are_one_payload(home, researcher, writer):
    Path("task").write_bytes("é\r\n".encode())
    request = researcher.handoff_request("writer", "é\r\n")
    assert request.content_hash == hashlib.sha256("é\r\n".encode()).hexdigest()
    ack = writer.handoff_ack(request, "é\r\n".encode())
    assert writer.handoff_ack(request.interaction_id, Path("task")) == ack
    result = writer.handoff_result(request.token, b"\xff\x00")
    accept = researcher.handoff_accept(result, b"\xff\x00")

    shown = home.handoff_show(request)
    assert shown["state"] == "accepted"
    assert shown["tokens"] == [record.token for record in (request, ack, result, accept)]
    assert handseal.Record.claimed_by(result.token) == result


def test_each_refusal_names_its_rule(home, researcher, writer):
    request = researcher.handoff_request("writer", "task", id="one")
    assert refusal(writer.handoff_result, "one", "early") == "out_of_order"
    assert refusal(writer.handoff_ack, "one", "other") == "payload_mismatch"
    assert refusal(researcher.handoff_ack, "one", "task") == "counterparty_mismatch"
    assert refusal(researcher.handoff_request, "writer", "other", id="one") == "conflicting_records"
    assert refusal(writer.handoff_ack, "two", "task") == "no-handoff"
    assert refusal(researcher.handoff_request, "stranger", "task") == "not-allowed"
    assert refusal(researcher.handoff_request, "writer", "\ud800") == "malformed"
    assert refusal(researcher.handoff_request, "writer", "task", deadline="soon") == "malformed"
    assert refusal(home.handoff_record, request.token[:-9]) == "malformed"
    with pytest.raises(TypeError, match="not dict"):
        writer.handoff_ack("one", {"task": 1})
    assert [handoff["state"] for handoff in home.handoff_list()] == ["requested"]


def test_decline_and_cancel_keep_their_reasons(home, researcher, writer):
    declined = writer.handoff_decline(researcher.handoff_request("writer", "a"), "busy")
    cancelled = researcher.handoff_cancel(researcher.handoff_request("writer", "b"))
    assert (declined.kind, declined.reason) == ("decline", "busy")
    assert (cancelled.kind, cancelled.reason) == ("cancel", None)
    assert home.verify().severity is None


def test_a_child_inherits_the_terms(researcher, writer):
    parent = researcher.handoff_request("writer", "a", deadline=timedelta(days=40), hops=1)
    assert parent.deadline - parent.time == timedelta(days=40)
    writer.handoff_ack(parent, "a")
    child = writer.handoff_request("researcher", "b", parent=parent)
    assert (child.parent, child.deadline, child.hops) == (parent.interaction_id, parent.deadline, 0)


def test_a_deadline_keeps_its_time_zone(researcher):
    due = datetime(2999, 1, 1, tzinfo=timezone(timedelta(hours=9)))
    assert researcher.handoff_request("writer", "a", deadline=due).deadline == due


def test_a_block_signs_its_output(home, researcher, writer):
    request = researcher.handoff_request("writer", "task")
    with writer.working_on(request, "task") as work:
        assert home.handoff_show(request)["state"] == "acknowledged"
        work.output = "done"
    assert work.result.status == "done"
    assert researcher.handoff_accept(work.result, "done").kind == "accept"


def test_a_block_that_raises_signs_a_failure(researcher, writer):
    request = researcher.handoff_request("writer", "task")
    with pytest.raises(OSError, match="no ink"), writer.working_on(request, "task") as work:
        work.output = "half"
        raise OSError("no ink")
    assert (work.result.status, work.output) == ("failed", b"OSError: no ink")
    assert work.result.content_hash == hashlib.sha256(work.output).hexdigest()


def test_a_block_is_not_entered_with_another_task(researcher, writer):
    request = researcher.handoff_request("writer", "task")
    with pytest.raises(handseal.Refused), writer.working_on(request, "other"):
        pytest.fail("the block ran")


def test_tokens_carry_a_handoff_between_homes(command):
    ours = handseal.Home.init("state", ["researcher"])
    theirs = handseal.Home.init("far", ["writer"], owner=command("keys", "public", "--owner"))
    command("keys", "add", "writer", "--public", command("keys", "public", "writer", home="far"))
    command("keys", "import", "-", input=command("keys", "export"), home="far")
    for home in ("state", "far"):
        access = {"tools": {"agentToAgent": {"enabled": True, "allow": ["*"]}}}
        Path(home, "handseal.json").write_text(json.dumps(access))

    request = ours.agent("researcher").handoff_request("writer", "task")
    with theirs.agent("writer").working_on(request.token, "task") as work:
        work.output = "done"
    assert ours.handoff_record(work.ack.token) == work.ack
    ours.agent("researcher").handoff_accept(work.result.token, "done")
    assert [home.verify()["handoffs"]["handoffs_valid"] for home in (ours, theirs)] == [1, 1]


def test_a_revoked_key_stops_and_marks_its_handoff(home, researcher, writer, command):
    request = researcher.handoff_request("writer", "task")
    assert home.handoff_show(request)["key_revoked"] is None
    command("keys", "revoke", "researcher")
    assert refusal(writer.handoff_ack, request, "task") == "key_revoked"
    assert refusal(home.handoff_record, request.token) == "key_revoked"
    for view in (home.handoff_show(request), *home.handoff_list()):
        assert view["key_revoked"]["agent"] == "researcher"
    assert writer.handoff_decline(request).kind == "decline"


def test_a_deadline_with_no_offset_is_local(home, python, monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    script = """
import handseal
researcher = handseal.Home("state").agent("researcher")
print(researcher.handoff_request("writer", "task", deadline="2100-01-01 09:00").deadline)
"""
    assert python("-c", script) == "2100-01-01 00:00:00+00:00"


def test_paused_work_learns_that_it_must_not_go_on(researcher, writer, command):
    cancelled, revoked = (researcher.handoff_request("writer", "task") for _ in range(2))
    for handoff in cancelled, revoked:
        writer.handoff_ack(handoff, "task")
        writer.handoff_check_open(handoff)
    assert refusal(researcher.handoff_check_open, revoked) == "counterparty_mismatch"
    researcher.handoff_cancel(cancelled)
    assert refusal(writer.handoff_check_open, cancelled) == "out_of_order"
    command("keys", "revoke", "researcher")
    assert refusal(writer.handoff_check_open, revoked) == "key_revoked"
