"""Contexts, tasks and message ids have one owner, on every replica that shares a log."""

import asyncio
import base64
import inspect
import subprocess
import sys

import pytest
from a2a.server.agent_execution import SimpleRequestContextBuilder
from a2a.server.context import ServerCallContext
from a2a.server.id_generator import IDGenerator
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import (
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
)
from a2a.types import (
    GetTaskRequest,
    ListTasksRequest,
    Task,
    TaskState,
)
from a2a.utils.errors import A2AError, InvalidParamsError, TaskNotFoundError
from stopping_support import prune
from test_a2a_support import (
    Lax,
    both_ways,
    every_binding,
    request,
    send,
    states,
)

import handseal

pytest_plugins = ["test_a2a_support"]
pytestmark = pytest.mark.anyio


@pytest.fixture
def replica(homes, serve):
    """Another server, which shares only the log."""

    def start(tasks=None, **options):
        homes["writer"] = handseal.Home("homes/writer", store="logs/writer")
        return serve("writer", tasks, **options)

    return start


@every_binding
@pytest.mark.parametrize("script, named", [("task", ""), ("message", ""), ("message", "chat-1")])
async def test_a_context_belongs_to_its_first_caller(server, replica, binding, script, named):
    await send(server.client(binding=binding), script, context_id=named)
    context, other = server.agent.got[0][1].context_id, await replica()
    for each, id in (server, "one"), (other, "two"):
        with pytest.raises(InvalidParamsError, match="foreign-context"):
            await send(each.client(sender="editor", binding=binding), id, context_id=context)
    await send(other.client(binding=binding), "next", context_id=context)
    assert [who.name for who, _ in server.agent.got + other.agent.got] == ["researcher"] * 2
    assert states(server.home) == ["done", "declined", "declined", "done"]


async def test_a_context_that_the_server_draws_may_be_taken_already(serve):
    numbers = iter("12")
    counter = type("Counter", (IDGenerator,), {"generate": lambda self, context: next(numbers)})
    builder = SimpleRequestContextBuilder(context_id_generator=counter())
    server = await serve("writer", request_context_builder=builder)
    await send(server.client(sender="editor"), context_id="1")
    with pytest.raises(InvalidParamsError, match="foreign-context"):
        await send(server.client())
    await send(server.client())
    assert [message.context_id for _, message in server.agent.got] == ["1", "2"]


async def test_a_later_turn_cannot_name_another_context(server):
    await send(server.client(), context_id="chat")
    editor = server.client(sender="editor")
    [own] = await send(editor, "ask")
    with pytest.raises(InvalidParamsError, match="foreign-context|does not match context"):
        await send(editor, "answer", task_id=own.task.id, context_id="chat")
    assert len(server.agent.got) == 2


async def test_of_two_callers_that_name_a_context_at_once_one_gets_it(server, replica):
    other = await replica()
    for context in "abcd":
        clients = [server.client(), other.client(sender="editor")]
        sends = [send(client, context, context_id=context) for client in clients]
        answers = await asyncio.gather(*sends, return_exceptions=True)
        assert sum("foreign-context" in str(answer) for answer in answers) == 1
    assert len(server.agent.got + other.agent.got) == 4


class Meeting(InMemoryTaskStore):
    """Once `waiting` is a list, it holds two readers until both have read."""

    waiting = None

    async def get(self, task_id, context):
        task = await super().get(task_id, context)
        if self.waiting is not None and len(self.waiting) < 2:
            self.waiting.append(asyncio.Event())
            self.waiting[0].set() if len(self.waiting) == 2 else await self.waiting[0].wait()
        return task


@pytest.mark.parametrize("turn", ["first", "later"])
async def test_of_two_replicas_that_get_a_message_at_once_one_runs_it(replica, turn):
    tasks = Meeting()
    servers = [await replica(tasks), await replica(tasks)]
    id = (
        (await send(servers[0].client(), "ask", context_id="chat"))[0].task.id
        if turn == "later"
        else ""
    )
    tasks.waiting = []
    sends = [send(server.client(), "ask once", task_id=id, context_id="chat") for server in servers]
    answers = await asyncio.gather(*sends, return_exceptions=True)
    assert sum("handseal: duplicate" in str(answer) for answer in answers) == 1
    ran = [message.message_id for server in servers for _, message in server.agent.got]
    assert ran.count("ask once") == 1 and states(servers[0].home) == ["acknowledged"]


def test_processes_agree_on_a_claim(homes):
    script = (
        "import sys, handseal; home = handseal.Home('homes/writer', store='logs/writer')._native\n"
        "print(flush=True); input()\n"
        "print([home.claim(str(n), sys.argv[1]) for n in range(100)])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    rivals = [subprocess.Popen([sys.executable, "-c", script, name], **pipes) for name in "abc"]
    for rival in rivals:
        rival.stdout.readline()
    for rival in rivals:
        print(file=rival.stdin, flush=True)
    [holders] = {rival.communicate()[0] for rival in rivals}
    assert holders.count("'") == 200 and homes["writer"].verify()


@every_binding
async def test_a_list_shows_nothing_of_other_callers(server, binding, monkeypatch):
    monkeypatch.setattr("handseal.a2a._owners.MAX_LIST_TASKS_PAGE_SIZE", 2)
    client, editor = server.client(binding=binding), server.client(sender="editor", binding=binding)
    own = []
    for id in "abc":
        own += [(await send(editor, id))[0].task.id]
        [other] = await send(client, id)
    first = await editor.list_tasks(ListTasksRequest(page_size=2))
    last = await editor.list_tasks(ListTasksRequest(page_size=2, page_token=first.next_page_token))
    assert [[task.id for task in page.tasks] for page in (first, last)] == [own[:0:-1], own[:1]]
    assert (first.total_size, last.total_size, last.next_page_token) == (3, 3, "")
    assert base64.urlsafe_b64decode(first.next_page_token).endswith(own[1].encode())
    assert not (
        await editor.list_tasks(ListTasksRequest(context_id=other.task.context_id))
    ).total_size
    with pytest.raises(InvalidParamsError, match="Invalid page token"):
        await editor.list_tasks(ListTasksRequest(page_token="é"))


@both_ways
@pytest.mark.parametrize("hook", ["before_handler_run", "wrap_server_call"])
async def test_a_call_that_a_later_plugin_refuses_can_be_retried(homes, serve, streaming, hook):
    plugins, refusals = pytest.importorskip("a2a.plugins"), [InvalidParamsError("over the quota")]

    async def refuse_once(self, request, call=None):
        if refusals:
            raise refusals.pop()
        return call and await call()

    quota = type("Quota", (plugins.ServerPlugin,), {hook: refuse_once})()
    server = await serve("writer", plugins=plugins.sequential(quota))
    with pytest.raises(InvalidParamsError, match="quota"):
        await send(server.client(streaming))
    await send(server.client(streaming))
    assert len(server.agent.got) == 1 and states(homes["researcher"]) == ["accepted"]


class Unready(InMemoryPushNotificationConfigStore):
    """Refuses twice, as a database or a validator of push URLs may."""

    refusals = 2

    async def set_info(self, *args):
        self.refusals -= 1
        if self.refusals >= 0:
            raise InvalidParamsError("not yet")


@both_ways
@pytest.mark.parametrize("turn", ["first", "later"])
async def test_a_message_that_never_reached_the_executor_runs_once_on_a_retry(
    replica, streaming, turn
):
    tasks, configs = InMemoryTaskStore(), Unready()
    one, two = [await replica(tasks, push_config_store=configs) for _ in range(2)]
    id = (await send(one.client(), "ask"))[0].task.id if turn == "later" else ""
    pushed = request("ask once", task_id=id)
    pushed.configuration.task_push_notification_config.url = f"{one.url}/hook"

    async def send_to(server):
        return [event async for event in server.client(streaming).send_message(pushed)]

    for server in one, two:
        with pytest.raises(InvalidParamsError, match="not yet"):
            await send_to(server)
    await send_to(one)
    with pytest.raises(InvalidParamsError, match="duplicate"):
        await send_to(two)
    ran = [message.message_id for _, message in one.agent.got + two.agent.got]
    assert ran.count("ask once") == 1 and states(one.home) == ["acknowledged"]


async def test_a_message_that_ran_and_left_no_task_does_not_run_again(server):
    if "no events" not in inspect.getsource(DefaultRequestHandler):
        pytest.skip("this SDK waits for ever for an executor that gives no event")
    with pytest.raises(A2AError):
        await send(server.client(), "silent")
    with pytest.raises(InvalidParamsError, match="duplicate"):
        await send(server.client(), "silent")
    assert len(server.agent.got) == 1


async def test_a_queued_message_does_not_run_once_its_id_is_free(serve):
    built = []

    class Noting(SimpleRequestContextBuilder):
        async def build(self, **given):
            built.append(await super().build(**given))
            return built[-1]

    server = await serve("writer", push_config_store=Unready(), request_context_builder=Noting())
    pushed = request()
    pushed.configuration.task_push_notification_config.url = f"{server.url}/hook"
    with pytest.raises(InvalidParamsError, match="not yet"):
        await anext(server.client().send_message(pushed))
    await server.handler.agent_executor.execute(built[0], None)
    assert not server.agent.got


async def test_an_execution_plugin_fails_the_task_that_a_copy_is_pointed_to(serve):
    plugins = pytest.importorskip("a2a.plugins")

    class Quota(plugins.ExecutionPlugin):
        async def before_execution(self, request_context):
            raise InvalidParamsError("over the quota")

    server = await serve("writer", plugins=plugins.sequential(Quota()))
    for error in "quota", "duplicate":
        with pytest.raises(InvalidParamsError, match=error) as refusal:
            await send(server.client())
    task = await server.client().get_task(GetTaskRequest(id=str(refusal.value).split()[-1]))
    assert task.status.state == TaskState.TASK_STATE_FAILED and not server.agent.got


async def test_a_caller_cannot_take_the_id_of_anothers_task(homes, server):
    editor = homes["editor"].agent("editor")
    planted = editor.handoff_request("writer", "x", id="0" * 32)
    with pytest.raises(TaskNotFoundError):
        await server.client(sender="editor").get_task(GetTaskRequest(id=planted.token))
    with pytest.raises(InvalidParamsError, match="no-handoff"):
        await send(server.client(signer=Lax(editor, planted.token)))
    assert not states(server.home)


async def test_a_versioned_store_keeps_its_kind(homes, serve):
    cluster = pytest.importorskip("a2a.server.cluster.task_store")
    with pytest.warns(UserWarning, match="VersionedTaskStore"):
        server = await serve("writer", cluster.LegacyTaskStoreAdapter(InMemoryTaskStore()))
    await send(server.client(True))
    assert (await server.client().list_tasks(ListTasksRequest())).total_size == 1
    assert states(homes["researcher"]) == ["accepted"]


async def test_a_task_stays_its_callers_when_a_prune_frees_its_id(homes, serve):
    homes["writer"] = shared = handseal.Home("owner")
    first = await serve("writer")
    [done] = await send(first.client())
    prune("owner")
    server, wanted = await serve("writer", first.tasks), GetTaskRequest(id=done.task.id)
    assert (await server.client().get_task(wanted)).artifacts
    planted = shared.agent("editor").handoff_request("writer", "x", id=done.task.id)
    shared.agent("writer").handoff_ack(planted, "x")
    restarted = await serve("writer", first.tasks)
    with pytest.raises(TaskNotFoundError):
        await restarted.client(sender="editor").get_task(wanted)
    await restarted.client().get_task(wanted)
    assert states(shared) == ["acknowledged"]


async def test_a_request_alone_wins_no_task_that_has_no_claim(homes, server):
    await server.tasks.save(Task(id="0" * 32, context_id="old"), ServerCallContext())
    planted = homes["editor"].agent("editor").handoff_request("writer", "x", id="0" * 32)
    server.home.handoff_record(planted.token)
    with pytest.raises(TaskNotFoundError):
        await server.client(sender="editor").get_task(GetTaskRequest(id="0" * 32))
    server.home.agent("writer").handoff_ack(planted, "x")
    assert (await server.client(sender="editor").get_task(GetTaskRequest(id="0" * 32))).context_id
