"""Keys that a callable or a reference reaches."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import handseal


class Service:
    """A key service whose behaviour a test can change."""

    def __init__(self, timeout=60):
        self.key = Ed25519PrivateKey.generate()
        self.sign = self.key.sign
        pem = self.key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        self.signer = handseal.Signer(pem, lambda data: self.sign(data), timeout=timeout)


def home_with(service):
    return handseal.Home.init("state", ["researcher"], signers={"writer": service.signer})


def delivers(home, sender, to):
    return isinstance(home.check(home.agent(sender).sign(to, "hello")), handseal.Delivered)


def test_callables_sign_for_the_owner_and_an_agent(command):
    owner, writer = Service(), Service()
    signers = {"signers": {"writer": writer.signer}, "owner_signer": owner.signer}
    handseal.Home.init("state", ["researcher"], **signers).close()
    for file in ["policy-owner.json", "agent-keys/writer.json"]:
        assert "PRIVATE" not in Path("state/secrets", file).read_text()
    assert command("keys", "public", "--owner") == owner.signer.public_key

    home = handseal.Home("state", **signers)
    assert delivers(home, "writer", "researcher")
    home.close()
    assert delivers(home, "writer", "researcher")
    with pytest.raises(handseal.StoreError, match="opens the home with this key's signer"):
        handseal.Home("state").agent("writer").sign("researcher", "hello")


@pytest.mark.parametrize(
    ("sign", "cause"),
    [
        (lambda _: 1 / 0, "raised ZeroDivisionError"),
        (lambda _: "text", "as 64 bytes"),
        (Ed25519PrivateKey.generate().sign, "wrong signature"),
    ],
)
def test_a_callable_that_fails_is_named(sign, cause):
    service = Service()
    service.sign = sign
    with pytest.raises(handseal.StoreError, match=cause):
        handseal.Home.init("state", ["writer"], owner_signer=service.signer)
    assert not Path("state").exists()


def test_a_callable_that_hangs_times_out():
    service, released = Service(timeout=0.05), threading.Event()
    service.sign = lambda _: released.wait()
    with pytest.raises(handseal.StoreError, match="did not answer within 50ms"):
        home_with(service).agent("writer").sign("researcher", "hello")
    released.set()


def test_others_go_on_while_a_callable_waits_and_it_may_use_the_home():
    service, entered, released = Service(), threading.Event(), threading.Event()
    home = home_with(service)

    def slow(data):
        home.event("kms.call")
        entered.set()
        released.wait()
        return service.key.sign(data)

    service.sign = slow
    with ThreadPoolExecutor() as pool:
        request = pool.submit(home.agent("writer").handoff_request, "researcher", "task")
        assert entered.wait(60)
        assert delivers(home, "researcher", "writer")
        released.set()
        assert home.handoff_show(request.result())["state"] == "requested"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_callable_signs_in_a_forked_child():
    home = home_with(Service())
    assert delivers(home, "writer", "researcher")
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = 0 if delivers(home, "writer", "researcher") else 1
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_others_go_on_while_forks_wait_for_a_callable():
    service, entered, released = Service(timeout=30), threading.Event(), threading.Event()
    home = home_with(service)

    def slow(data):
        entered.set()
        released.wait()
        return service.key.sign(data)

    def fork():
        if (child := os.fork()) == 0:
            os._exit(0 if released.is_set() else 1)
        statuses.append(os.waitpid(child, 0)[1])

    service.sign, statuses = slow, []
    forks = [threading.Thread(target=fork) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        request = pool.submit(home.agent("writer").handoff_request, "researcher", "task")
        assert entered.wait(60)
        for thread in forks:
            thread.start()
            thread.join(0.2)
        assert delivers(home, "researcher", "writer")
        released.set()
        assert home.handoff_show(request.result())["state"] == "requested"
    for thread in forks:
        thread.join()
    assert statuses == [0, 0]


def test_what_is_no_signer_is_refused():
    async def later(data):
        return data

    key = Service().signer.public_key
    with pytest.raises(TypeError, match="async"):
        handseal.Signer(key, later)
    with pytest.raises(handseal.HomeError, match="not an Ed25519 public key"):
        handseal.Signer("key", bytes)
    with pytest.raises(handseal.HomeError, match="time-out"):
        handseal.Signer(key, bytes, timeout=-1)
    with pytest.raises(TypeError, match="public_key, sign"):
        handseal.Home.init("state", owner_signer=bytes)
    with pytest.raises(handseal.HomeError, match="cannot run"):
        handseal.Home.init("state", owner_signer="exec:./missing")
    assert not Path("state").exists()
