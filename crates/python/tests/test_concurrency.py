"""A home under threads, event loops and forks."""

import asyncio
import fcntl
import multiprocessing
import os
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import handseal


@pytest.fixture(params=["files", "postgres"])
def shared(request):
    store = None
    if request.param == "postgres":
        server, name = os.environ["XTASK_POSTGRES"], f"py_{uuid.uuid4().hex}"
        subprocess.run(["psql", server, "--command", f"CREATE DATABASE {name}"], check=True)
        store = server.removesuffix("postgres") + name
    home = handseal.Home.init("state", ["researcher", "writer"], store=store)
    yield home
    home.close()
    assert Path("state/chain").exists() == (store is None)


def test_threads_deliver_each_message_once(shared):
    requests = [shared.agent("researcher").sign("writer", f"No. {n}") for n in range(50)]
    with ThreadPoolExecutor(8) as pool:
        delivered = list(filter(None, pool.map(shared.check, requests * 4)))
    assert len(delivered) == len({verdict.message for verdict in delivered}) == 50
    assert shared.verify().severity is None


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_children_carry_on_after_a_fork_among_busy_threads(shared):
    researcher, writer = shared.agent("researcher"), shared.agent("writer")
    requests = [researcher.sign("writer", f"No. {n}") for n in range(20)]
    context, stop = multiprocessing.get_context("fork"), threading.Event()
    counts = context.SimpleQueue()

    def hand_over():
        with writer.working_on(researcher.handoff_request("writer", "task"), "task"):
            assert shared.check(researcher.sign("writer", "hello"))

    def keep_busy():
        while not stop.is_set():
            hand_over()

    def child():
        hand_over()
        assert shared.verify()
        counts.put(sum(bool(shared.check(request)) for request in requests))

    hand_over()
    assert shared.verify()
    children = [context.Process(target=child, daemon=True) for _ in range(6)]
    with ThreadPoolExecutor(3) as pool:
        busy = [pool.submit(keep_busy) for _ in range(3)]
        try:
            for process in children:
                process.start()
            for process in children:
                process.join(120)
                assert process.exitcode == 0
        finally:
            stop.set()
    assert [future.exception() for future in busy] == [None] * 3
    assert sum(counts.get() for _ in children) == 20
    assert shared.verify().severity is None


def test_the_loop_runs_while_a_check_waits_for_the_store(home, researcher):
    assert home.check(researcher.sign("writer", "first"))

    async def main():
        request = await researcher.sign_async("writer", "second")
        with open("state/chain/lock") as lock:  # noqa: ASYNC230
            fcntl.flock(lock, fcntl.LOCK_EX)
            checking = asyncio.create_task(home.check_async(request))
            await asyncio.sleep(0.2)
            assert not checking.done()
        return await checking

    assert asyncio.run(main()).verified


def test_blocks_work_with_await(home, researcher, writer):
    async def main():
        request = await researcher.handoff_request_async("writer", "task")
        async with home.session("run") as session, writer.working_on(request, "task") as work:
            await session.event_async("tool.call")
            work.output = "done"
        await researcher.handoff_accept_async(work.result, "done")
        return await home.verify_async()

    report = asyncio.run(main())
    assert report["handoffs"]["handoffs_valid"] == report["completeness"]["sessions_complete"] == 1


def test_a_cancelled_exit_still_signs_the_result(home, researcher, writer):
    request, release = researcher.handoff_request("writer", "task"), threading.Event()

    async def work():
        async with writer.working_on(request, "task"):
            asyncio.get_running_loop().run_in_executor(None, release.wait)
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        await asyncio.wait([asyncio.create_task(work())])
        release.set()
        await asyncio.to_thread(release.wait)

    asyncio.run(main())
    assert home.handoff_show(request)["state"] == "done"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_session_works_in_a_child_though_a_thread_was_writing_to_it(home):
    session, inside, release = home.session("run"), threading.Event(), threading.Event()

    class Slow(dict):
        def items(self):
            inside.set()
            release.wait()
            return super().items()

    writing = threading.Thread(target=session.event, args=["slow", Slow(n=1)])
    writing.start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(
        target=session.event, args=["child"], daemon=True
    )
    child.start()
    release.set()
    writing.join()
    child.join(120)
    assert child.exitcode == 0


def test_a_database_that_is_away_is_no_refusal():
    url = f"postgres://user:hunter2@/handseal?host={Path.cwd()}"
    researcher = handseal.Home.init("state", ["researcher", "writer"], store=url).agent(
        "researcher"
    )
    with pytest.raises(handseal.StoreError) as error:
        researcher.handoff_request("writer", "task")
    assert "hunter2" not in str(error.value)


def test_checks_in_flight_together_each_get_their_own_verdict(home, researcher):
    requests = [researcher.sign("writer", f"No. {n}.") for n in range(300)]

    async def main():
        mixed = [each for request in requests for each in (request, b"\xff", request)]
        return await asyncio.gather(*map(home.check_async, mixed))

    verdicts = asyncio.run(main())
    for n in range(300):
        first, malformed, second = verdicts[3 * n : 3 * n + 3]
        replayed, delivered = sorted([first, second], key=bool)
        assert f"No. {n}." in delivered.message
        assert [malformed.reasons[0].code, replayed.reasons[0].code] == ["malformed", "replay"]
    assert home.verify()["messages"]["messages_valid"] == 300


def test_a_cancelled_check_leaves_the_rest_of_its_batch_alone(home, researcher):
    requests, release = [researcher.sign("writer", f"No. {n}") for n in range(3)], threading.Event()

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        asyncio.get_running_loop().run_in_executor(None, release.wait)
        first, *rest = [asyncio.create_task(home.check_async(request)) for request in requests]
        await asyncio.sleep(0)
        first.cancel()
        release.set()
        return await asyncio.wait_for(asyncio.gather(*rest), 60)

    assert all(asyncio.run(main()))
    assert home.check(requests[0]).reasons[0].code == "replay"


def test_every_check_of_a_batch_hears_that_the_home_is_damaged(home):
    home.close()
    Path("state/handseal.json").write_text("{")

    async def main():
        checks = [home.check_async("{}") for _ in range(3)]
        return await asyncio.gather(*checks, return_exceptions=True)

    assert [type(error) for error in asyncio.run(main())] == [handseal.HomeError] * 3
