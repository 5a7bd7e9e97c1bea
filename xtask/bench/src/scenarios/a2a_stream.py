"""Streams a text in chunks over A2A on loopback, bare and sealed in turn.

The arguments are the text, the chunks in an artifact, the artifacts in a stream, and the rounds.
Prints the seconds that each stream took.
"""

import asyncio
import logging
import socket
import sys
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
import uvicorn
from a2a.client import Client, ClientCallInterceptor, ClientConfig, ClientFactory
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Message, Part, Role, SendMessageRequest
from starlette.applications import Starlette

import handseal
from handseal.a2a import SignedRequestHandler, Signer

TEXT = sys.argv[1]
CHUNKS, ARTIFACTS, ROUNDS = map(int, sys.argv[2:])
# The SDK warns of a card that lists no skills.
logging.getLogger("a2a").setLevel(logging.ERROR)


class Writer(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message is not None
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        for id in map(str, range(ARTIFACTS)):
            for at in range(CHUNKS):
                last = at == CHUNKS - 1
                await updater.add_artifact([Part(text=TEXT)], id, append=at > 0, last_chunk=last)
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """No stream is cancelled."""


@asynccontextmanager
async def connect(home: handseal.Home | None) -> AsyncIterator[Client]:
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    card = AgentCard(name="Writer", capabilities={"streaming": True})
    card.supported_interfaces.add(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    given = Writer(), InMemoryTaskStore(), card
    handler = SignedRequestHandler(home, *given) if home else DefaultRequestHandler(*given)
    app = Starlette(routes=create_jsonrpc_routes(handler, "/"))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    serving = asyncio.create_task(server.serve([listener]))
    signers: list[ClientCallInterceptor] = []
    if home:
        signers.append(Signer(home.agent("researcher"), "writer"))
    config = ClientConfig(httpx_client=httpx.AsyncClient(trust_env=False, timeout=60))
    async with ClientFactory(config).create(card, signers) as client:
        yield client
    server.should_exit = True
    await serving


async def stream(client: Client) -> float:
    message = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=[Part(text="Go")])
    start, chunks = time.perf_counter(), 0
    async for event in client.send_message(SendMessageRequest(message=message)):
        chunks += event.HasField("artifact_update")
    if chunks != CHUNKS * ARTIFACTS:
        sys.exit(f"got {chunks} chunks")
    return time.perf_counter() - start


async def main() -> None:
    home = handseal.Home()
    async with connect(None) as bare, connect(home) as sealed:
        for _ in range(ROUNDS):
            print(await stream(bare), await stream(sealed))
    home.close()


asyncio.run(main())
