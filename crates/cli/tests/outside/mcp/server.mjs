// An MCP server on the official TypeScript SDK. `server.py` has the same tools.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { McpServer, acceptedContent, inputRequired } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const text = (text) => ({ content: [{ type: "text", text }] });
const report = ({ mcpReq }, progress) =>
  mcpReq.notify({
    method: "notifications/progress",
    params: { progressToken: mcpReq._meta.progressToken, progress },
  });

serveStdio(() => {
  const server = new McpServer({ name: "files", version: "1" });
  const tool = (name, shape, run) => server.registerTool(name, { inputSchema: z.object(shape) }, run);
  let arrived = 0;
  let cancelled = false;

  tool("echo", { text: z.string(), number: z.number() }, (it) => text(`${it.text} ${it.number}`));
  tool("fail", {}, () => ({ ...text("no such file"), isError: true }));
  tool("count", {}, async (_, context) => {
    for (const step of [1, 2, 3]) await report(context, step);
    await sleep(100);
    return text("counted");
  });
  tool("greet", {}, (_, { mcpReq }) => {
    const requestedSchema = z.object({ name: z.string() });
    const who = acceptedContent(mcpReq.inputResponses, "who", requestedSchema);
    if (who) return text(`Hello, ${who.name}`);
    const question = inputRequired.elicit({ message: "Who is there?", requestedSchema });
    return inputRequired({ inputRequests: { who: question } });
  });
  tool("meet", { place: z.number() }, async ({ place }) => {
    arrived += 1;
    while (arrived < 8) await sleep(10);
    return text(String(place));
  });
  tool("hang", {}, async (_, context) => {
    await Promise.all([once(context.mcpReq.signal, "abort"), report(context, 1)]);
    cancelled = true;
    return text("too late");
  });
  tool("was_cancelled", {}, async () => {
    while (!cancelled) await sleep(10);
    return text("cancelled");
  });
  tool("large", {}, () => text("x".repeat(9 << 20)));
  tool("die", {}, () => process.exit(9));
  return server;
});
