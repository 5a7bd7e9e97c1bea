"""Making, opening and verifying homes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import handseal

ROOT = Path(__file__).parents[3]


def test_a_missing_or_existing_home_is_named(home):
    with pytest.raises(handseal.HomeError, match="no home at"):
        handseal.Home("elsewhere")
    with pytest.raises(handseal.HomeError, match="already a home"):
        handseal.Home.init("state", ["other"])


def test_the_commands_variables_count(home, monkeypatch):
    shutil.move("state/secrets", "mounted")
    for name, value in {"HOME": "state", "STORE": "run", "SECRETS": "mounted"}.items():
        monkeypatch.setenv(f"HANDSEAL_{name}", value)
    found = handseal.Home()
    assert found.check(found.agent("researcher").sign("writer", "hello"))
    assert Path("run/chain").is_dir() and not Path("state/chain").exists()


def test_an_empty_variable_does_not_choose_another_store(home, monkeypatch):
    monkeypatch.setenv("HANDSEAL_STORE", "")
    with pytest.raises(handseal.HomeError, match="HANDSEAL_STORE"):
        handseal.Home("state")


def test_a_home_stays_where_it_was_opened(home, researcher, monkeypatch):
    request = researcher.sign("writer", "hello")
    assert home.check(request)
    home.close()
    monkeypatch.chdir("/")
    monkeypatch.setenv("HANDSEAL_STORE", "elsewhere")
    assert home.check(request).reasons[0].code == "replay"


def test_exit_leaves_a_checkpoint_over_everything(home, python):
    # A daemon thread keeps the home from ever being dropped.
    script = """
import handseal, threading
home = handseal.Home("state")
for _ in range(5):
    home.event("tick")
threading.Thread(target=lambda kept: threading.Event().wait(), args=[home], daemon=True).start()
"""
    python("-c", script)
    report = home.verify()
    assert report["integrity"]["records"] >= 5
    assert report["evidence"]["records_beyond_checkpoint"] == 0


def test_an_event_that_is_lost_shows_as_a_gap(home):
    with home.session("whole", agent="writer") as session:
        session.event("tool.call", {"tool": "search"})
    assert home.verify()["completeness"]["sessions_complete"] == 1
    with home.session("holed") as session, pytest.raises(handseal.Refused, match="not JSON"):
        session.event("tool.call", float("nan"))
    assert [issue["issue"] for issue in home.verify()["completeness"]["issues"]] == ["gap"]


def test_evidence_verifies_with_the_owners_key_alone(home, researcher, writer, command):
    request = researcher.handoff_request("writer", "task")
    writer.handoff_decline(request)
    Path("proof").write_text(home.prove(request))
    kept, owner = home.export("audit"), command("keys", "public", "--owner")
    stranger = command("keys", "public", "writer")
    for evidence in ("audit", "proof"):
        assert handseal.verify(evidence, owner=owner)["handoffs"]["handoffs_valid"] == 1
        assert not handseal.verify(evidence, owner=[stranger])
    assert home.verify(checkpoint=kept)
    home.event("later")
    assert not handseal.verify("audit", owner=owner, checkpoint=home.checkpoint())


def test_the_command_stops_on_an_interrupt(home, researcher):
    argv = [sys.executable, "-m", "handseal", "--home", "state", "check", "--json"]
    with subprocess.Popen(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    ) as check:
        check.stdin.write(json.dumps(researcher.sign("writer", "hello")).encode() + b"\n")
        check.stdin.flush()
        assert json.loads(check.stdout.readline())["verified"]
        os.kill(check.pid, signal.SIGINT)
        assert check.wait(timeout=60) == -signal.SIGINT


def test_the_stub_matches_the_native_module(python):
    Path("allowed").write_text("handseal._native.__all__\n")
    assert "Success" in python("-m", "mypy.stubtest", "--allowlist", "allowed", "handseal._native")


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/signers.md", "crates/python/README.md"]
)
def test_the_documented_programs_run(page, python):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    python("-c", "\n".join(blocks))
    assert handseal.Home("state").verify().severity is None
