"""Witnesses: the calls that manage them, and verifying what one has cosigned."""

import socket
from pathlib import Path

import pytest

import handseal

STORED = Path(__file__).parents[3] / "fixtures/stored/5/witnesses"
OWNER, WITNESS, KEPT = ((STORED / name).read_text() for name in ("owner", "witness", "kept"))


def test_a_witness_is_asked_and_outlasts_a_rotation_that_keeps_the_log_key(home):
    vkey = home.vkey()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert home.witnesses_add(WITNESS, url)
    [listed] = home.witnesses_list()
    assert listed["size"] is None
    assert url in listed["problem"]["detail"]
    home.owners_rotate(keep_log_key=True)
    assert home.vkey() == vkey
    assert not home.verify(witness=WITNESS)
    home.witnesses_remove(listed["name"])
    assert home.witnesses_list() == []


def test_verify_takes_witnesses_a_quorum_and_an_origin():
    def verify(**given):
        return handseal.verify(STORED / "proof", owner=OWNER, witness=WITNESS, **given)

    assert verify(origin=KEPT.splitlines()[0], quorum=1)["witnesses"]["origin_checked"]
    assert verify(origin="other")["integrity"]["issues"][0]["issue"] == "origin_mismatch"
    with pytest.raises(handseal.Error, match="quorum"):
        verify(quorum=2)


def test_a_proof_is_linked_to_a_kept_checkpoint(home, researcher, command):
    kept = home.checkpoint()
    proof = home.link_proof(home.prove(researcher.handoff_request("writer", "task")), kept)
    Path("proof").write_text(proof)
    report = handseal.verify("proof", owner=command("keys", "public", "--owner"), checkpoint=kept)
    assert report["integrity"]["issues"] == []
