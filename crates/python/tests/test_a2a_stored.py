"""Tasks, seals and logs that earlier releases stored still resume and verify.

Each fixture has the log of a home in which `main` asked `ops`, the task as it waits for input in
the context `chat`, and the last seal that was kept.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from a2a.server.context import ServerCallContext
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import Task
from a2a.utils.errors import InvalidParamsError
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)
from google.protobuf import json_format
from test_a2a_support import send, states

import handseal

pytest_plugins = ["test_a2a_support"]
pytestmark = pytest.mark.anyio
STORED = Path(__file__).parents[3] / "fixtures/stored"


def key_file(key):
    public = key.public_key()
    members = {
        "version": 1,
        "deviceId": hashlib.sha256(public.public_bytes_raw()).hexdigest(),
        "publicKeyPem": public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo),
        "privateKeyPem": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    }
    return json.dumps(members, default=bytes.decode)


def lay_out_home():
    """The stored home, with the keys that its tests derive."""
    for file in "handseal.json", "identity/agent-keys.json", "policy/owners.json":
        Path("state", file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(STORED / "1" / file, Path("state", file))
    shutil.copy(STORED / "1/identity/statements.json", "state/identity")

    def seed(name):
        return hashlib.sha256(f"fixture key {name}".encode()).digest()

    secrets = {"audit-chain.key": seed("chain").hex()}
    names = {"log-key": "log", "policy-owner": "owner"}
    for file, name in (names | {f"agent-keys/{it}": it for it in ("main", "ops")}).items():
        secrets[f"{file}.json"] = key_file(Ed25519PrivateKey.from_private_bytes(seed(name)))
    for file, text in secrets.items():
        path = Path("state/secrets", file)
        path.parent.mkdir(exist_ok=True, mode=0o700)
        path.touch(0o600)
        path.write_text(text)


@pytest.mark.parametrize("version", ["1", "3", "6"])
async def test_a_stored_task_resumes(homes, serve, command, version):
    stored, tasks = STORED / version / "a2a", InMemoryTaskStore()
    lay_out_home()
    shutil.copytree(stored / "chain", "state/chain")
    # The open handoff is a warning.
    assert "was signed in" in command("verify", "--payload", stored / "seal", status=2)
    command("keys", "add", "qa")
    homes.update(dict.fromkeys(["main", "ops", "qa"], handseal.Home("state")))
    task = json_format.Parse((stored / "task.json").read_text(), Task())
    await tasks.save(task, ServerCallContext())

    # Only the log can tell a server with no tasks whose the context is.
    server = await serve("ops", tasks)
    stranger = (server if version == "1" else await serve("ops")).client(sender="qa")
    with pytest.raises(InvalidParamsError, match="foreign-context"):
        await send(stranger, context_id="chat")
    with pytest.raises(InvalidParamsError, match="duplicate"):
        await send(server.client(sender="main"), "ask", context_id="chat")
    await send(server.client(True, sender="main"), "answer", task_id=task.id, context_id="chat")
    assert states(homes["main"]) == ["accepted", "declined"] and homes["main"].verify()
