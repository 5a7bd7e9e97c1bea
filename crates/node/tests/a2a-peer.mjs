// The JavaScript agent of test_a2a_interop.py. It answers each line of JSON with one.
import { createInterface } from "node:readline";

import * as a2a from "@a2a-js/sdk";
import { Home } from "handseal";
import { Signer } from "handseal/a2a";

import { connect, send, serve } from "./a2a-support.mjs";

// The SDK writes to standard output.
console.info = () => {};
let home, server;

const commands = {
  async open({ path }) {
    server?.close();
    await home?.close();
    home = await Home.open(path);
  },
  async serve() {
    server = await serve(home, "Assistant");
    return a2a.AgentCard.toJSON(server.card);
  },
  got: () => server.agent.got.map(({ caller, parts }) => ({ caller: caller.name, parts })),
  async call({ card, binding, method, kind, body }) {
    const signer = await Signer.create(home.agent("assistant"), { to: "assistant@globex" });
    const [client, given] = [await connect(a2a.AgentCard.fromJSON(card), signer, { binding }), a2a[kind].fromJSON(body)];
    if (method.startsWith("sendMessage")) return send(client, given, method.endsWith("Stream"));
    return method === "getAgentCard" ? client.getAgentCard() : client[method](given);
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { command, ...given } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ result: (await commands[command](given)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: error.stack }));
  }
}
server?.close();
