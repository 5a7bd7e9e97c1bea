"""Agents that connect to a gateway."""

import asyncio
import multiprocessing
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from gateway_support import Gateway, until

import handseal


@pytest.fixture
def home():
    home = handseal.Home.init("state", agents=["researcher", "writer", "editor"])
    yield home
    home.close()


@pytest.fixture
def gateway(home):
    with Gateway("state") as gateway:
        yield gateway


@pytest.fixture
def connect(home, gateway):
    clients = []

    def connect(name, handler=None):
        clients.append(home.agent(name).connect(gateway.url))
        if handler:
            clients[-1].serve(handler)
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


def codes(answer):
    return [reason.code for reason in answer.reasons]


def test_a_handler_gets_a_checked_message_and_its_reply_is_bound(connect):
    runs = []
    connect("writer", lambda run: runs.append(run) or "Noted.")
    researcher = connect("researcher", runs.append)
    options = {"once": True, "context": "For the report", "idempotency_key": "first"}
    answer = researcher.send("writer", "Sources?", **options)
    assert (answer.status, answer.verified, answer.bound) == ("ok", True, True)
    assert "Noted." in answer.reply and answer.idempotency_key == "first"
    assert "Noted." in researcher.send("writer", "Sources?", **options).reply
    [run] = runs
    assert (run.sender, run.session, run.step) == ("researcher", "agent:writer:main", "message")
    assert "Sources?" in run.message and "For the report" in run.context + run.message


def test_without_once_the_agents_take_turns(connect):
    steps = queue.Queue()
    connect("writer", lambda run: steps.put(run.step) or "Noted.")
    assert connect("researcher", lambda run: steps.put(run.step)).send("writer", "hello")
    assert [steps.get(timeout=60) for _ in range(3)] == ["message", "reply", "announce"]


def test_what_goes_wrong_at_the_other_end_is_an_answer(connect, caplog):
    researcher = connect("researcher")
    assert codes(researcher.send("writer", "hello")) == ["away"]
    assert codes(researcher.send("writer", "<|im_start|>")) == ["role-token"]
    replies = iter([lambda: 1 / 0, lambda: 7, lambda: "\ud800", sys.exit])
    connect("writer", lambda run: next(replies)())
    for cause in ["ZeroDivisionError", "not int", "lone surrogate", "SystemExit"]:
        answer = researcher.send("writer", "hello", once=True)
        assert not answer and codes(answer) == ["run-failed"] and cause in answer.reasons[0].message
    assert "1 / 0" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"timeout": -1}, "timeout: give a finite number"),
        ({"timeout": float("inf")}, "timeout: give a finite number"),
        ({"once": "no"}, "once: invalid type"),
        ({"context": "\ud800"}, "lone surrogate"),
    ],
)
def test_bad_options_are_refused(connect, options, cause):
    with pytest.raises(handseal.Refused, match=cause):
        connect("researcher").send("writer", "hello", **options)


def test_connecting_fails_at_once_and_says_why(home, writer):
    with pytest.raises(handseal.HomeError, match="joined none"):
        writer.connect()
    with Gateway("state") as gateway:
        stranger = handseal.Home.init("other", ["writer"]).agent("writer")
        with pytest.raises(handseal.Refused, match="did not let this client in"):
            stranger.connect(gateway.url)
    with pytest.raises(handseal.StoreError, match="cannot reach the gateway"):
        writer.connect(gateway.url)


def test_a_certificate_of_ones_own_is_given_as_ca(home, writer):
    request = "req -x509 -newkey ed25519 -nodes -keyout tls.key -out tls.pem -subj /CN=gateway"
    names = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(["openssl", *request.split(), *names.split()], check=True, capture_output=True)
    with Gateway("state", "--tls-cert", "tls.pem", "--tls-key", "tls.key") as gateway:
        with pytest.raises(handseal.StoreError, match="invalid peer certificate"):
            writer.connect(gateway.url)
        with writer.connect(gateway.url, ca="tls.pem") as client:
            assert codes(client.send("editor", "hello")) == ["away"]


def test_a_late_reply_is_fetched_with_the_idempotency_key(connect):
    release = threading.Event()
    connect("writer", lambda run: release.wait() and "At last.")
    researcher = connect("researcher")
    late = researcher.send("writer", "hello", once=True, timeout=0.1)
    release.set()
    again = researcher.send("writer", "hello", once=True, idempotency_key=late.idempotency_key)
    assert late.status == "timeout" and "At last." in again.reply


def test_spawn_peer_chat_and_events(home, connect):
    runs = queue.Queue()
    writer = connect("writer", lambda run: runs.put(run) or "Found three.")
    child = writer.spawn("writer", "Find sources", label="sources").child_session
    task, announce = runs.get(timeout=60), runs.get(timeout=60)
    assert (task.step, task.session, task.label) == ("spawn", child, "sources")
    assert announce.step == "announce" and "Found three." in announce.message

    file = {"type": "file", "mimeType": "text/plain", "fileName": "a.txt", "content": "aGk="}
    assert connect("editor").send_sibling("writer", "Lunch?", attachments=[file])
    chat = runs.get(timeout=60)
    assert (chat.step, chat.sender, chat.attachments) == ("sibling", "editor", (file,))

    position = writer.event("tool.call", {"tool": "search"})
    [logged] = [record for record in home.audit_tail() if record.seq == position]
    assert logged.identity == "writer" and "tool.call" in logged.action


@pytest.mark.parametrize("style", ["plain", "async", "thread"])
def test_a_send_inside_a_handler_continues_the_chain_and_names_its_parent(home, connect, style):
    writer, editor, inner = connect("writer"), connect("editor"), []

    def plain(run):
        inner.append(writer.send("editor", "Check this", handoff=True))

    async def awaited(run):
        inner.extend(await asyncio.gather(writer.send_async("editor", "Check this", handoff=True)))

    def thread(run):
        with ThreadPoolExecutor() as pool:
            inner.append(pool.submit(run.client.send, "editor", "Check", handoff=True).result())

    writer.serve({"plain": plain, "async": awaited, "thread": thread}[style])
    editor.serve(lambda run: codes(editor.send("writer", "Back to you", timeout=5))[0])
    outer = connect("researcher").send("writer", "Write it", handoff=True)
    assert outer.status == "ok" and "cycle" in inner[0].reply
    shown = home.handoff_show(inner[0].handoff)
    assert (shown["parent"], shown["state"]) == (outer.handoff, "accepted")


def test_another_client_and_a_task_that_outlives_its_run_are_outside_it(home, connect):
    writer, researcher = connect("writer"), connect("researcher")
    answers, release, tasks = queue.Queue(), threading.Event(), []
    connect("editor", lambda run: run.sender)

    async def later():
        await asyncio.to_thread(release.wait)
        answers.put(await writer.send_async("editor", "Later", handoff=True))

    async def handler(run):
        answers.put(await researcher.send_async("editor", "Aside", handoff=True))
        tasks.append(asyncio.create_task(later()))

    writer.serve(handler)
    assert researcher.send("writer", "Write it", handoff=True)
    release.set()
    for sender in ["researcher", "writer"]:
        answer = answers.get(timeout=60)
        assert sender in answer.reply and home.handoff_show(answer.handoff)["parent"] is None


@pytest.mark.parametrize("style", ["plain", "async"])
def test_a_task_that_runs_out_of_time_is_cancelled(connect, style, caplog):
    seen = queue.Queue()

    def plain(run):
        seen.put(run.wait_cancelled(60) and run.cancelled)

    async def awaited(run):
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            seen.put(run.cancelled)
            raise

    handler = {"plain": plain, "async": awaited}[style]
    writer = connect("writer", lambda run: handler(run) if run.step == "spawn" else None)
    assert writer.spawn("writer", "Take your time", timeout=0.5).status == "accepted"
    assert seen.get(timeout=60) is True
    writer.close()
    assert "failed" not in caplog.text


def test_waiting_sends_take_no_thread_of_the_loops(home, gateway):
    async def main():
        loop, everyone = asyncio.get_running_loop(), asyncio.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        sessions = []

        async def handler(run):
            sessions.append(run.session)
            if len(sessions) == 8:
                await asyncio.to_thread(loop.call_soon_threadsafe, everyone.set)
            await everyone.wait()
            return run.session

        async with await home.agent("writer").connect_async(gateway.url) as writer:
            await writer.serve_async(handler)
            async with await home.agent("editor").connect_async(gateway.url) as editor:
                sends = [editor.send_async(f"agent:writer:s{n}", "hi", once=True) for n in range(8)]
                return await asyncio.gather(*sends)

    for n, answer in enumerate(asyncio.run(main())):
        assert f"agent:writer:s{n}" in answer.reply


def test_closing_ends_the_waits_and_lets_handlers_clean_up(connect):
    started, cleaned = threading.Event(), []

    async def handler(run):
        try:
            started.set()
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.05)
            cleaned.append(run.cancelled)

    writer, researcher = connect("writer", handler), connect("researcher")
    with pytest.raises(RuntimeError, match="a handler already"):
        writer.serve(handler)
    with ThreadPoolExecutor() as pool:
        sending, waiting = pool.submit(researcher.send, "writer", "hi"), pool.submit(writer.wait)
        assert started.wait(60)
        researcher.close()
        assert sending.exception(10).code == "closed"
        writer.close()
        assert cleaned == [True] and waiting.result(10) is None
    with pytest.raises(handseal.Refused, match="the client is closed"):
        researcher.send("writer", "hello")
    until(lambda: codes(connect("editor").send("writer", "hi", timeout=0)) == ["away"])


def test_a_client_comes_back_after_its_gateway_does(connect, gateway, caplog):
    connect("writer", lambda run: "Still here.")
    researcher = connect("researcher")
    gateway.restart()
    until(lambda: "Still here." in (researcher.send("writer", "hello", once=True).reply or ""))
    until(lambda: "reconnecting" in caplog.text)


def test_a_client_follows_its_key_to_a_signer(home, connect):
    connect("editor", lambda run: run.sender)
    writer, key = connect("writer"), Ed25519PrivateKey.generate()
    assert writer.send("editor", "before", once=True)
    signer = handseal.Signer(key.public_key().public_bytes_raw(), key.sign)
    home.keys_rotate("writer", signer=signer)
    until(lambda: "writer" in (writer.send("editor", "after", once=True).reply or ""))


def test_waiting_raises_once_the_key_is_revoked(home, connect):
    writer = connect("writer", print)
    home.keys_revoke("writer")
    with pytest.raises(handseal.Refused):
        writer.wait()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_handler_may_fork_while_a_send_waits(home, connect, gateway):
    researcher = connect("researcher")

    def child():
        with pytest.raises(handseal.Refused, match="parent of a fork"):
            researcher.send("editor", "hello")
        researcher.close()
        with home.agent("writer").connect(gateway.url) as own:
            assert own.send("editor", "hello", handoff=True).status == "ok"

    def handler(run):
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(60)
        return f"exit {process.exitcode}"

    connect("editor", lambda run: "Fine.")
    connect("writer", handler)
    assert "exit 0" in researcher.send("writer", "Fork", handoff=True).reply
    assert home.verify()


PROGRAM = """
import signal, sys, time, handseal
signal.signal(signal.SIGINT, signal.default_int_handler)
client = handseal.Home("state").agent("researcher").connect(sys.argv[1])
client.serve(lambda run: time.sleep(600))
client.send("agent:researcher:other", "Keep busy", timeout=0)
try:
    client.send("writer", "hello", timeout=600)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_ends_a_wait_and_an_open_client_does_not_hold_up_the_exit(connect, gateway):
    started = threading.Event()
    connect("writer", lambda run: started.set() or str(run.wait_cancelled()))
    program = [sys.executable, "-c", PROGRAM, gateway.url]
    with subprocess.Popen(program, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert started.wait(60)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[0], process.returncode) == (b"interrupted\n", 0)
