"""A gateway in a process of its own."""

import subprocess
import sys
import time

HANDSEAL = [sys.executable, "-m", "handseal"]


class Gateway:
    def __init__(self, home, *options):
        self.command, self.url = [*HANDSEAL, "--home", home, "serve", *options], "ws://127.0.0.1:0"

    def __enter__(self):
        listen = [*self.command, "--listen", self.url.partition("://")[2]]
        self.process = subprocess.Popen(
            listen, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        self.url = self.process.stdout.readline().split()[-1]
        return self

    def __exit__(self, *error):
        with self.process:
            self.process.terminate()

    def restart(self):
        self.__exit__()
        self.__enter__()


def until(holds):
    end = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.05)
