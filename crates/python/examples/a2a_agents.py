"""A researcher asks a writer for a summary over A2A, on loopback. It needs no model."""

import asyncio
import socket
import tempfile

import httpx
import uvicorn
from a2a.client import ClientConfig, ClientFactory
from a2a.helpers import get_stream_response_text, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, AgentInterface, AgentSkill, Part, Role, SendMessageRequest
from starlette.applications import Starlette

import handseal
from handseal.a2a import SignedRequestHandler, Signer, caller


class Writer(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message is not None
        print(f"The writer got this from {caller(context).name}:\n{context.get_user_input()}\n")
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.add_artifact([Part(text="The summary")])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """Nothing here takes long enough to need stopping."""


def writers_card(url: str) -> AgentCard:
    card = AgentCard(
        name="Writer",
        description="Writes summaries",
        version="1",
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="sum", name="Summarise", description="Summarises", tags=["text"])],
    )
    card.capabilities.streaming = True
    return card


async def main(home: handseal.Home) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    card = writers_card(f"http://127.0.0.1:{listener.getsockname()[1]}/")
    handler = SignedRequestHandler(home, Writer(), InMemoryTaskStore(), card)
    app = Starlette(routes=create_jsonrpc_routes(handler, "/"))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    serving = asyncio.create_task(server.serve([listener]))

    kept: list[handseal.Hashed] = []
    signer = Signer(home.agent("researcher"), to="writer", keep=kept.append)
    config = ClientConfig(httpx_client=httpx.AsyncClient(trust_env=False, timeout=60))
    async with ClientFactory(config).create(card, [signer]) as client:
        message = new_text_message("Summarise the notes", role=Role.ROLE_USER)
        async for event in client.send_message(SendMessageRequest(message=message)):
            if text := get_stream_response_text(event):
                print(f"The researcher got this back:\n{text}\n")

    server.should_exit = True
    await serving
    for hashed in kept:
        if hashed.kind in ("task", "result"):
            print(f"The {hashed.kind}, as it was hashed: {hashed.content.decode()}")
    print("Valid handoffs:", home.verify()["handoffs"]["handoffs_valid"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        home = handseal.Home.init(folder, agents=["researcher", "writer"])
        asyncio.run(main(home))
        home.close()
