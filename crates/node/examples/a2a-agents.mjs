// A researcher asks a writer for a summary over A2A, on loopback. It needs no model.
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { AgentCard, Message, SendMessageRequest, Task } from "@a2a-js/sdk";
import { ClientFactory, ClientFactoryOptions } from "@a2a-js/sdk/client";
import { AgentEvent, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, jsonRpcHandler } from "@a2a-js/sdk/server/express";
import express from "express";
import { Home } from "handseal";
import { SignedRequestHandler, Signer, caller } from "handseal/a2a";

const writer = {
  async execute(context, bus) {
    const { parts } = Message.toJSON(context.userMessage);
    console.log(`The writer got this from ${caller(context).name}:\n${parts[0].text}\n`);
    const task = Task.fromJSON({
      id: context.taskId,
      contextId: context.contextId,
      status: { state: "TASK_STATE_COMPLETED" },
      artifacts: [{ artifactId: "summary", parts: [{ text: "The summary" }] }],
    });
    bus.publish(AgentEvent.task(task));
  },
  async cancelTask() {},
};

const folder = await mkdtemp(join(tmpdir(), "handseal-"));
const home = await Home.init(folder, { agents: ["researcher", "writer"] });

const app = express();
const listener = app.listen(0, "127.0.0.1");
await once(listener, "listening");
const url = `http://127.0.0.1:${listener.address().port}`;
const card = AgentCard.fromJSON({
  name: "Writer",
  supportedInterfaces: [{ url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
});
const requestHandler = await SignedRequestHandler.create(home, card, new InMemoryTaskStore(), writer);
app.use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));

const signer = await Signer.create(home.agent("researcher"), { to: "writer" });
const options = ClientFactoryOptions.createFrom(ClientFactoryOptions.default, {
  clientConfig: { interceptors: [signer] },
});
const client = await new ClientFactory(options).createFromAgentCard(card);
const message = { messageId: "1", role: "ROLE_USER", parts: [{ text: "Summarise the notes" }] };
const answer = await client.sendMessage(SendMessageRequest.fromJSON({ message }));
console.log(`The researcher got:\n${Task.toJSON(answer).artifacts[0].parts[0].text}\n`);

console.log(`Valid handoffs: ${(await home.verify()).handoffs.handoffs_valid}`);
listener.close();
await home.close();
await rm(folder, { recursive: true });
