"""What an operator can do to a home while work is paused."""

import fcntl
import shutil
import subprocess
import sys
from contextlib import contextmanager

STOPS = {
    "cancel": "out_of_order",
    "revoke the sender": "key_revoked",
    "revoke the receiver": "key_revoked",
}


def stop(how, home, command):
    """Stops the latest handoff."""
    handoff = home.handoff_list()[-1]
    if how == "cancel":
        home.agent(handoff["from"]).handoff_cancel(handoff["interaction_id"], "Stop")
    else:
        name = handoff["from" if how == "revoke the sender" else "to"]
        command("keys", "revoke", name)
        command("keys", "rotate", name)


def back_up(home, command):
    """Returns a function that restores the log as it is now."""
    home.event("note.backup")
    home.close()
    shutil.copytree("state/chain", "backup")

    def restore():
        home.close()
        shutil.rmtree("state/chain")
        shutil.copytree("backup", "state/chain")
        command("recover", "--restored")

    return restore


@contextmanager
def stuck_log():
    with open("state/chain/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def prune(home="state", days=3):
    """Discards all that has been logged, as a prune some days from now would."""
    later = ["faketime", f"{days} days", sys.executable, "-m", "handseal", "--home", home]
    subprocess.run([*later, "prune", "--before", "2d", "--discard"], check=True)
