"""Homes and helpers that the tests share."""

import os
import subprocess
import sys

import pytest

import handseal


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("HANDSEAL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def home():
    home = handseal.Home.init("state", agents=["researcher", "writer"])
    yield home
    home.close()


@pytest.fixture
def researcher(home):
    return home.agent("researcher")


@pytest.fixture
def writer(home):
    return home.agent("writer")


@pytest.fixture
def python():
    """Runs another interpreter, and returns what it printed."""

    def run(*args, input=None, status=0):
        done = subprocess.run(
            [sys.executable, *map(str, args)],
            input=input,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def command(python):
    """Runs the `handseal` command on a home."""

    def run(*args, home="state", **options):
        return python("-m", "handseal", "--home", home, *args, **options)

    return run
