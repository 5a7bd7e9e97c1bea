// Streams a text in chunks over A2A on loopback, bare and sealed in turn.
//
// The arguments are the text, the chunks in an artifact, the artifacts in a stream, and the rounds.
// Prints the seconds that each stream took.
import { randomUUID } from "node:crypto";
import { once } from "node:events";

import { AgentCard, SendMessageRequest, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { Client, JsonRpcTransportFactory } from "@a2a-js/sdk/client";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, jsonRpcHandler } from "@a2a-js/sdk/server/express";
import express from "express";
import { Home } from "handseal";
import { SignedRequestHandler, Signer } from "handseal/a2a";

const text = process.argv[2];
const [chunks, artifacts, rounds] = process.argv.slice(3).map(Number);

const writer = {
  async execute({ taskId, contextId }, bus) {
    bus.publish(AgentEvent.task(Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } })));
    for (let id = 0; id < artifacts; id++) {
      for (let at = 0; at < chunks; at++) {
        const artifact = { artifactId: String(id), parts: [{ text }] };
        const chunk = { taskId, contextId, artifact, append: at > 0, lastChunk: at === chunks - 1 };
        bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON(chunk)));
      }
    }
    const done = { taskId, contextId, status: { state: "TASK_STATE_COMPLETED" } };
    bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON(done)));
  },
  async cancelTask() {},
};

async function connect(home) {
  const app = express();
  const listener = app.listen(0, "127.0.0.1");
  await once(listener, "listening");
  const url = `http://127.0.0.1:${listener.address().port}`;
  const supportedInterfaces = [{ url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }];
  const card = AgentCard.fromJSON({ name: "Writer", capabilities: { streaming: true }, supportedInterfaces });
  const given = [card, new InMemoryTaskStore(), writer];
  const requestHandler = home ? await SignedRequestHandler.create(home, ...given) : new DefaultRequestHandler(...given);
  app.use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
  const interceptors = home ? [await Signer.create(home.agent("researcher"), { to: "writer" })] : [];
  return [new Client(await new JsonRpcTransportFactory().create(url, card), card, { interceptors }), listener];
}

async function stream([client]) {
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text: "Go" }] };
  const start = performance.now();
  let got = 0;
  for await (const { payload } of client.sendMessageStream(SendMessageRequest.fromJSON({ message }))) {
    if (payload.$case === "artifactUpdate") got++;
  }
  if (got !== chunks * artifacts) throw new Error(`got ${got} chunks`);
  return (performance.now() - start) / 1000;
}

const home = await Home.open();
const [bare, sealed] = [await connect(), await connect(home)];
for (let round = 0; round < rounds; round++) console.log(await stream(bare), await stream(sealed));
for (const [, listener] of [bare, sealed]) listener.close().closeAllConnections();
await home.close();
