"""Signing and checking messages."""

import json
import pickle
from pathlib import Path

import pytest

import handseal

TEXT = "Café 👩‍💻 1.0 0.000001\r\n日本語"


def codes(verdict):
    return [reason.code for reason in verdict.reasons]


@pytest.mark.parametrize("carry", [dict, json.dumps, lambda request: json.dumps(request).encode()])
def test_a_message_arrives_once(home, researcher, carry):
    request = carry(researcher.sign("writer", TEXT, context="From the notes"))
    verdict = home.check(request)
    assert verdict and verdict.verified and verdict.wrapped
    assert (verdict.sender, verdict.recipient) == ("researcher", "writer")
    assert verdict.session == "agent:writer:main"
    assert "Café" in verdict.message and "From the notes" in verdict.message

    again = home.check(request)
    assert not again and codes(again) == ["replay"]
    assert (again.message, again.recipient) == (None, None)


def test_an_altered_message_is_rejected(home, researcher):
    request = researcher.sign("writer", "Pay 1")
    request["params"]["message"] = "Pay 2"
    verdict = home.check(request)
    assert not verdict and not verdict.verified


def test_peer_chat_arrives(home, researcher):
    verdict = home.check(researcher.sign_sibling("writer", "Lunch?"))
    assert (verdict.sender, verdict.recipient) == ("researcher", "writer")


def test_the_command_and_python_check_each_other(home, researcher, command):
    request = json.dumps(researcher.sign("writer", TEXT))
    assert json.loads(command("check", "--json", input=request))["verified"]
    assert codes(home.check(request)) == ["replay"]
    assert home.check(command("sign", "--from", "writer", "--to", "researcher", TEXT)).verified
    assert json.loads(command("verify", "--json"))["messages"] == home.verify()["messages"]


@pytest.mark.parametrize(
    "request_", [b"\xff", "", "[]", {}, {"a": float("nan")}, {"method": "\ud800"}, None]
)
def test_what_is_not_a_request_is_rejected(home, request_):
    assert codes(home.check(request_)) == ["malformed"]


@pytest.mark.parametrize(
    ("to", "message", "code"),
    [
        ("writer", "a\ud800", "malformed"),
        ("writer", "a" * 300_000, "too-large"),
        ("stranger", "hello", "not-allowed"),
    ],
    ids=["surrogate", "large", "stranger"],
)
def test_what_would_be_rejected_is_not_signed(researcher, to, message, code):
    with pytest.raises(handseal.Refused) as refusal:
        researcher.sign(to, message)
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert isinstance(copy, ValueError) and (copy.code, str(copy)) == (code, str(refusal.value))


def test_a_weak_mode_is_logged(home, researcher, caplog):
    request = researcher.sign("writer", "hello")
    config = Path("state/handseal.json")
    config.write_text(config.read_text().replace('"enforce"', '"warn"'))
    assert home.check(request)
    assert [(record.name, record.levelname) for record in caplog.records] == [
        ("handseal", "WARNING")
    ]
    assert caplog.messages[0].startswith("secure-defaults.agent-message-signing")


def test_a_wrong_type_is_named(researcher, writer):
    with pytest.raises(TypeError, match="expected a str, not Agent"):
        researcher.sign(writer, "See the notes.")
