"""Pruning a log. It needs `faketime`."""

import subprocess
import sys
from datetime import timedelta

import pytest

import handseal

OLD = """
import handseal
home = handseal.Home.init("state", agents=["researcher", "writer"])
home.check(home.agent("researcher").sign(to="writer", message="hello"))
print(home.owners_list()[0].public_key)
"""


def test_an_archive_verifies_with_the_log_and_with_an_export():
    made = ["faketime", "10 days ago", sys.executable, "-c", OLD]
    owner = subprocess.run(made, capture_output=True, text=True, check=True).stdout.strip()
    home = handseal.Home("state")
    for wrong in [{}, {"archive": "old", "discard": True}]:
        with pytest.raises(handseal.Error, match="either"):
            home.prune("2d", **wrong)
    assert home.prune(timedelta(days=2), archive="old")["records"] == 5
    home.export("live")
    reports = [
        home.verify(),
        home.verify(archive="old"),
        handseal.verify("live", owner=owner, archive=["old"]),
    ]
    assert [(bool(it), it["messages"]["messages_valid"]) for it in reports] == [
        (True, 0),
        (True, 1),
        (True, 1),
    ]
