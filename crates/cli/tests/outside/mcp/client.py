"""Uses each tool of the server that the arguments start, and prints what it saw as JSON."""

import asyncio
import json
import sys

from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ElicitResult


async def answer(_context, _question):
    return ElicitResult(action="accept", content={"name": "planner"})


async def main(mode, command, *args):
    server = StdioServerParameters(command=command, args=list(args))
    seen = {"progress": []}
    began = asyncio.Event()

    async def note(progress, _total, _message):
        seen["progress"].append(int(progress))

    async def begin(*_):
        began.set()

    async with Client(server, mode=mode, elicitation_callback=answer) as client:

        async def call(name, arguments=None, **options):
            result = await client.call_tool(name, arguments or {}, **options)
            return result.model_dump(mode="json", by_alias=True, exclude_none=True)

        seen["version"] = client.protocol_version
        seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
        seen["echo"] = await call("echo", {"text": "é\u2028🚀", "number": 0.5})
        seen["fail"] = await call("fail")
        if "echo" in seen["tools"]:
            seen["count"] = await call("count", progress_callback=note)
            seen["greet"] = await call("greet")
            seen["meet"] = await asyncio.gather(*(call("meet", {"place": n}) for n in range(8)))
            hanging = asyncio.create_task(call("hang", progress_callback=begin))
            await began.wait()
            hanging.cancel()
            seen["was_cancelled"] = await call("was_cancelled")
            seen["large"] = (await call("large"))["content"][0]["text"].count("x")
            try:
                await call("die")
            except MCPError as error:
                seen["die"] = [error.code, error.message]
    print(json.dumps(seen))


asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), 120))
