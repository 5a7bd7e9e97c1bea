"""An MCP server on the official Python SDK. `server.mjs` has the same tools."""

import os
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.resolve import Elicit, Resolve
from pydantic import BaseModel

server = MCPServer("files", log_level="CRITICAL")
tool = server.tool(structured_output=False)
arrived = []
cancelled = []


class Name(BaseModel):
    name: str


def ask_name():
    return Elicit("Who is there?", Name)


@tool
def echo(text: str, number: float):
    return f"{text} {number}"


@tool
def fail():
    raise ToolError("no such file")


@tool
async def count(ctx: Context):
    for step in (1, 2, 3):
        await ctx.report_progress(step, 3)
    await anyio.sleep(0.1)
    return "counted"


@tool
def greet(who: Annotated[Name, Resolve(ask_name)]):
    return f"Hello, {who.name}"


@tool
async def meet(place: int):
    """Answers only once eight calls are in flight."""
    arrived.append(place)
    while len(arrived) < 8:
        await anyio.sleep(0.01)
    return str(place)


@tool
async def hang(ctx: Context):
    try:
        await ctx.report_progress(1)
        await anyio.sleep_forever()
    finally:
        cancelled.append(True)


@tool
async def was_cancelled():
    while not cancelled:
        await anyio.sleep(0.01)
    return "cancelled"


@tool
def large():
    return "x" * (9 << 20)


@tool
async def die():
    os._exit(9)


server.run()
