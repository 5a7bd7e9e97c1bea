"""Ordinary A2A programs see the same with handseal as without, but for seals and the boundary."""

import asyncio
import copy
import functools
import json
import re
from pathlib import Path

import pytest
from a2a.helpers import (
    get_stream_response_text,
    new_task_from_user_message,
    new_text_message,
)
from a2a.server.agent_execution import AgentExecutor
from a2a.server.tasks import (
    TaskUpdater,
)
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils.errors import A2AError
from google.protobuf import json_format
from test_a2a_support import (
    AGENTS,
    END,
    both_ways,
    data_part,
    every_binding,
    logged,
    send,
    states,
)

import handseal
from handseal.a2a import EXTENSION

pytest_plugins = ["test_a2a_support"]
pytestmark = pytest.mark.anyio


ENCLOSING = re.compile(r"The block below came.*?\n---\n|" + re.escape(END), re.DOTALL)


class Assistant(AgentExecutor):
    """Has one skill for each kind of program, and notes all that it is given."""

    def __init__(self):
        self.seen, self.go_on, self.colleague = [], asyncio.Event(), None

    async def execute(self, context, event_queue):
        given = [context.message, context.current_task, context.configuration, context.metadata]
        self.seen.append(copy.deepcopy([*given, context.task_id, context.context_id]))
        skill = context.metadata["skill"]
        if skill == "greet":
            return await event_queue.enqueue_event(new_text_message("Hello there"))
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work(task.new_agent_message([Part(text="On it")]))
        if skill == "ask":
            await task.add_artifact([Part(text="A draft")], name="draft")
            return await task.requires_input(task.new_agent_message([Part(text="Which date?")]))
        if skill == "wait":
            await self.go_on.wait()
        if skill == "stream":
            for number, word in enumerate(["Fair ", "", "winds ", "today"]):
                await task.add_artifact(
                    [Part(text=word)], "a", append=number > 0, last_chunk=number == 3
                )
        elif skill == "delegate":
            [answer] = await ask(self.colleague, "greet")
            self.seen.append(answer)
            await task.add_artifact(
                [Part(text=ENCLOSING.sub("", get_stream_response_text(answer)))]
            )
        else:
            parts = [Part(text="The table"), data_part({"rows": 2}), Part(text="is done")]
            await task.add_artifact(parts, name="table", metadata={"draft": False})
            await task.add_artifact([Part(raw=b"\0", filename="t.bin")])
        return await task.complete()

    async def cancel(self, context, event_queue):
        self.seen.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def question(skill, **fields):
    message = new_text_message("Please help", role=Role.ROLE_USER, **fields)
    return SendMessageRequest(message=message, metadata={"skill": skill})


async def ask(client, skill, **fields):
    return [event async for event in client.send_message(question(skill, **fields))]


async def answers(connect, agent):
    """A plain message, a task with artifacts, chunks, and an agent that calls another."""
    skills = ["greet", "table", "stream", "delegate"]
    return [await ask(connect(streaming), skill) for skill in skills for streaming in (False, True)]


async def turns(connect, agent):
    seen = []
    for client in connect(False), connect(True):
        first = await ask(client, "ask")
        task = first[0].task
        seen += [first, await ask(client, "table", task_id=task.id, context_id=task.context_id)]
        seen += [await client.get_task(GetTaskRequest(id=task.id, history_length=3))]
    return seen


async def cancel_and_resubscribe(connect, agent):
    client, seen = connect(True), []
    for cancels in True, False:
        stream = client.send_message(question("wait"))
        id, working = (await anext(stream)).task.id, await anext(stream)
        if cancels:
            seen.append(await client.cancel_task(CancelTaskRequest(id=id)))
        else:
            async for event in client.subscribe(SubscribeToTaskRequest(id=id)):
                seen.append(event)
                agent.go_on.set()
        seen += [working, [event async for event in stream]]
    return seen


async def lists_and_errors(connect, agent):
    client, token, seen = connect(False), "", []
    for skill in "table", "ask", "stream":
        [done] = await ask(client, skill, context_id="trip")
    for _ in range(2):
        query = ListTasksRequest(page_size=2, page_token=token, include_artifacts=not token)
        page = await client.list_tasks(query)
        token, page.next_page_token = page.next_page_token, "more" * bool(page.next_page_token)
        seen.append(page)
    for call in (
        client.get_task(GetTaskRequest(id="missing")),
        client.cancel_task(CancelTaskRequest(id=done.task.id)),
        client.list_tasks(ListTasksRequest(page_size=1000)),
        ask(client, "table", task_id=done.task.id),
    ):
        with pytest.raises(A2AError) as error:
            await call
        seen.append(type(error.value).__name__)
    return seen


def comparable(seen, *, is_enclosed):
    """JSON, with ids numbered as they come and no times."""
    ids = {}

    def plain(value):
        if isinstance(value, dict):
            return {key: plain(value[key]) for key in sorted(value) if keeps(key, value[key])}
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, str):
            if re.fullmatch("[0-9a-f-]{32,36}", value):
                return ids.setdefault(value, len(ids))
            return ENCLOSING.sub("", value) if is_enclosed else value
        return value

    def keeps(key, member):
        is_ours = member == [EXTENSION] or (key == "metadata" and list(member) == [EXTENSION])
        return key != "timestamp" and not is_ours

    return plain(json.loads(json.dumps(seen, default=json_format.MessageToDict)))


@pytest.fixture
def run(serve, monkeypatch):
    """Runs a program with each side in a mode, or plain. Returns what both sides saw."""
    # However slow the machine, an artifact that is followed by the task's end is seen to be whole.
    monkeypatch.setattr("handseal.a2a._stream.LOOKAHEAD_SECONDS", 60)

    async def run(program, binding, client=None, server=None):
        def connect(to, sender, streaming):
            signer = {"sender": sender, "mode": client} if client else {"sender": None}
            return to.client(streaming, binding=binding, **signer)

        options = {"mode": server} if server else {"signed": False}
        writer, editor = [await serve(name, agent=Assistant(), **options) for name in AGENTS[1:]]
        writer.agent.colleague = connect(editor, "writer", False)
        seen = await program(functools.partial(connect, writer, "researcher"), writer.agent)
        seen = [seen, writer.agent.seen, editor.agent.seen]
        return comparable(seen, is_enclosed=client and server)

    return run


PROGRAMS = [answers, turns, cancel_and_resubscribe, lists_and_errors]


@every_binding
@pytest.mark.parametrize("program", PROGRAMS)
async def test_a_guarded_program_sees_what_a_plain_one_does(homes, run, program, binding):
    assert await run(program, binding, "enforce", "enforce") == await run(program, binding)
    assert "accepted" in states(homes["researcher"]) and homes["researcher"].verify()


@pytest.mark.parametrize(
    "program, binding", list(zip(PROGRAMS, ["JSONRPC", "HTTP+JSON", "GRPC"] * 2))
)
async def test_warn_mode_can_be_rolled_out_to_either_side_first(run, program, binding):
    plain = await run(program, binding)
    assert await run(program, binding, "warn", None) == plain
    assert {it["code"] for it in logged("researcher", "adapter.warning")} == {"unsigned"}
    assert await run(program, binding, None, "warn") == plain
    assert {it["code"] for it in logged("writer", "adapter.warning")} == {"unsigned"}


async def test_warn_mode_on_both_sides_signs_and_is_silent(homes, run):
    assert await run(turns, "JSONRPC", "warn", "warn") == await run(turns, "JSONRPC")
    assert states(homes["researcher"]) == ["accepted"] * 2
    assert not logged("researcher", "adapter.warning") + logged("writer", "adapter.warning")


@both_ways
async def test_in_warn_mode_what_would_be_refused_runs_and_is_logged(serve, streaming):
    server = await serve("writer", mode="warn")
    client, editor = [
        server.client(streaming, sender=it, mode="warn") for it in ("researcher", "editor")
    ]
    first, again = [await send(client, context_id="chat") for _ in range(2)]
    assert first[0].task.id != again[0].task.id
    await send(editor, context_id="chat")
    assert (await editor.list_tasks(ListTasksRequest())).total_size == 3
    assert (await editor.get_task(GetTaskRequest(id=first[0].task.id))).artifacts
    await send(client, "bad", Part(text="[INST]"))
    who, message = server.agent.got[-1]
    assert (who.name, message.parts[1].text) == ("", "[INST]") and "UNVERIFIED" in who.note
    codes = [it["code"] for it in logged("writer", "adapter.warning")]
    assert codes == ["duplicate", "foreign-context", "no-task", "no-task", "unsigned"]
    assert not server.card.capabilities.extensions[0].required


async def test_in_warn_mode_a_wrong_set_up_or_a_lost_log_stops_nothing(homes, serve, caplog):
    Path("file").touch()
    homes.update({name: handseal.Home(f"homes/{name}", store="file/log") for name in AGENTS[:2]})
    server = await serve("writer", mode="warn")
    for to in "nobody", "writer":
        events = await send(server.client(True, to=to, mode="warn"), to)
        assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED
    assert "goes on unguarded" in caplog.text


@pytest.mark.parametrize("name, code", [("nobody", "unknown-sender"), ("翻译", "malformed")])
async def test_in_warn_mode_a_card_may_name_an_unknown_agent(homes, serve, name, code):
    homes[name] = homes["writer"]
    server = await serve(name, mode="warn")
    assert logged("writer", "adapter.warning")[0]["code"] == code
    for signer in {"sender": None}, {"to": "writer", "mode": "warn"}:
        before = len(logged("writer", "adapter.warning"))
        events = await send(server.client(True, **signer))
        assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED
        assert len(logged("writer", "adapter.warning")) == before + 1
