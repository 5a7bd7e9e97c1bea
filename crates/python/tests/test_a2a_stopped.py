"""A2A tasks whose handoffs were cancelled, revoked or lost while they waited for input."""

import asyncio
import shutil
from pathlib import Path

import pytest
import test_a2a_support as support
from a2a.types import CancelTaskRequest, GetTaskRequest, TaskState
from a2a.utils.errors import InternalError, InvalidParamsError, TaskNotFoundError
from stopping_support import STOPS, back_up, stop, stuck_log
from test_a2a_support import AGENTS, both_ways, send, states

import handseal

pytestmark = pytest.mark.anyio
anyio_backend, serve, server = support.anyio_backend, support.serve, support.server


@pytest.fixture(params=["one log", "two logs"])
def homes(request):
    """The server's home is `state`. The client shares its keys, and its log or not."""
    handseal.Home.init("state", agents=AGENTS).close()
    homes = {name: handseal.Home("state") for name in AGENTS}
    if request.param == "two logs":
        shutil.copytree("state", "client")
        homes["researcher"] = handseal.Home("client")
    yield homes
    for home in homes.values():
        home.close()


@pytest.fixture
def everywhere(command):
    """Changes keys in the server's home, and passes them on to the client's."""

    def run(*args):
        command(*args)
        if Path("client").exists():
            for folder in "identity", "secrets/agent-keys":
                skipped = shutil.ignore_patterns("*watermark*")
                shutil.copytree(
                    f"state/{folder}", f"client/{folder}", ignore=skipped, dirs_exist_ok=True
                )

    return run


one_log = pytest.mark.parametrize("homes", ["one log"], indirect=True)


async def waiting(server):
    (reply,) = await send(server.client(), "ask")
    return {"task_id": reply.task.id, "context_id": reply.task.context_id}


@pytest.mark.parametrize("how", STOPS)
async def test_a_stopped_task_does_not_go_on_but_can_be_read_and_ended(
    homes, server, everywhere, how
):
    task, client = await waiting(server), server.client()
    stop(how, homes["researcher"], everywhere)
    with pytest.raises(handseal.Refused, match="cancel_task") as refusal:
        await send(client, "more", **task)
    assert refusal.value.code == STOPS[how] and len(server.agent.got) == 1
    read = await client.get_task(GetTaskRequest(id=task["task_id"]))
    assert read.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    ended = await client.cancel_task(CancelTaskRequest(id=task["task_id"]))
    read = await client.get_task(GetTaskRequest(id=task["task_id"]))
    assert ended.status.state == read.status.state == TaskState.TASK_STATE_CANCELED
    await send(client, "task")
    assert states(homes["researcher"]) == ["cancelled", "accepted"]
    assert states(homes["writer"])[0] == "cancelled" and homes["writer"].verify()


@one_log
@both_ways
@pytest.mark.parametrize("how", ["cancel", "revoke the receiver"])
async def test_the_server_refuses_it_whatever_the_client_does(
    homes, server, command, how, streaming
):
    task = await waiting(server)
    stop(how, homes["researcher"], command)
    for _ in range(2):
        with pytest.raises(InvalidParamsError, match=f"handseal: {STOPS[how]}: the .*cancel_task"):
            await send(server.client(streaming, mode="warn"), "more", **task)
    assert len(server.agent.got) == 1


@one_log
async def test_a_task_that_ended_before_a_revocation_can_be_read(homes, server, command, caplog):
    (reply,) = await send(server.client())
    stop("revoke the receiver", homes["writer"], command)
    read = await server.client().get_task(GetTaskRequest(id=reply.task.id))
    assert read.status.state == TaskState.TASK_STATE_COMPLETED and "was stopped" in caplog.text


@one_log
async def test_a_revocation_during_a_turn_is_refused_with_its_code_once(homes, serve, command):
    async def work(context, task):
        stop("revoke the sender", homes["writer"], command)
        await task.complete()

    server = await serve("writer", agent=support.Executor(work))
    with pytest.raises(InvalidParamsError, match="handseal: key_revoked: (?!key_revoked)"):
        await send(server.client())


@one_log
async def test_a_task_does_not_go_on_while_the_log_is_stuck(server):
    task, client = await waiting(server), server.client()
    with stuck_log(), pytest.raises((InternalError, InvalidParamsError), match="unavailable"):
        await send(client, "more", **task)
    assert len(server.agent.got) == 1


@one_log
async def test_a_task_that_a_restore_has_lost_is_named_on_the_logger(
    homes, server, serve, command, caplog
):
    restore = back_up(homes["writer"], command)
    task = await waiting(server)
    for home in homes.values():
        home.close()
    restore()
    # A restore bars the messages that are dated up to it.
    await asyncio.sleep(1)
    restarted = await serve("writer", server.tasks)
    with pytest.raises(TaskNotFoundError):
        await send(restarted.client(), "more", **task)
    assert task["task_id"] in caplog.text and "restore" in caplog.text and not restarted.agent.got
    lenient = await serve("writer", server.tasks, mode="warn")
    (reply,) = await send(lenient.client(mode="warn"), "more", **task)
    assert reply.task.status.state == TaskState.TASK_STATE_COMPLETED


@one_log
@pytest.mark.parametrize("mode", ["warn", "enforce"])
async def test_an_unsigned_reply_is_denied_only_if_it_is_refused(serve, caplog, mode):
    server = await serve(
        "writer", signed=False, agent=support.Executor(lambda _, task: task.complete())
    )
    try:
        await send(server.client(mode=mode))
        problem = caplog.text
    except handseal.Refused as refusal:
        problem = f"{refusal.code}: {refusal}"
    log = "".join(file.read_text() for file in Path("state/chain").glob("*.jsonl"))
    assert 'the reply from "writer" is not signed' in problem
    assert problem.startswith("unsigned") == ('"denied"' in log) == (mode == "enforce")
