// Agents that connect to a gateway.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { EventEmitter, on, once } from "node:events";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Worker } from "node:worker_threads";

import { HomeError, StoreError } from "handseal";

import { COMMAND, ROOT, codes, team, until } from "./support.mjs";

/** A home of three agents and its gateway, which end with the test. */
async function site(t) {
  const { path, home } = await team({ agents: ["researcher", "writer", "editor"] });
  const clients = [];
  let server;
  async function start(address) {
    server = spawn(COMMAND, ["--home", path, "serve", "--listen", address], { stdio: ["ignore", "pipe", "ignore"] });
    const [line] = await once(createInterface(server.stdout), "line");
    return line.split(" ").at(-1);
  }
  const stop = async () => server.kill() && once(server, "exit");
  const url = await start("127.0.0.1:0");
  t.after(() => Promise.all(clients.map((client) => client.close())).finally(stop));
  async function connect(name, handler) {
    const client = await home.agent(name).connect(url);
    clients.push(client);
    if (handler) await client.serve(handler);
    return client;
  }
  return { path, home, url, connect, stop, resume: () => start(new URL(url).host) };
}

function queue() {
  const emitter = new EventEmitter();
  const items = on(emitter, "item");
  return { put: (item) => void emitter.emit("item", item), get: async () => (await items.next()).value[0] };
}

test("a handler gets a checked message, and its reply is bound", async (t) => {
  const { connect } = await site(t);
  const runs = [];
  await connect("writer", async (run) => runs.push(run) && "Noted.");
  const researcher = await connect("researcher", (run) => void runs.push(run));
  const answer = await researcher.send("writer", "Sources?", { once: true });
  assert.deepEqual([answer.ok, answer.status, answer.verified, answer.bound], [true, "ok", true, true]);
  const again = await researcher.send("writer", "Sources?", { once: true, idempotencyKey: answer.idempotencyKey });
  assert.match(again.reply, /Noted\./);
  assert.deepEqual(runs.map((run) => [run.sender, run.session, run.step]), [["researcher", "agent:writer:main", "message"]]);
  assert.match(runs[0].message, /Sources\?/);
});

test("what goes wrong at the other end is an answer", async (t) => {
  const { connect } = await site(t);
  const warned = t.mock.method(process, "emitWarning", () => {});
  const researcher = await connect("researcher");
  assert.deepEqual(codes(await researcher.send("writer", "hello")), ["away"]);
  const replies = [() => Promise.reject(new RangeError("too far")), () => 7, () => "\ud800"];
  await connect("writer", () => replies.shift()());
  for (const cause of [/RangeError: too far/, /not number/, /lone surrogate/]) {
    const answer = await researcher.send("writer", "hello", { once: true });
    assert.deepEqual([answer.ok, codes(answer)], [false, ["run-failed"]]);
    assert.match(answer.reasons[0].message, cause);
  }
  assert(warned.mock.calls.some(({ arguments: [, options] }) => /too far/.test(options.detail)));
});

test("bad input is refused", async (t) => {
  const { home, url, connect, stop } = await site(t);
  const writer = await connect("writer", () => {});
  await assert.rejects(writer.send("editor", "hi", { onse: true }), { name: "TypeError", message: /unknown field `onse`/ });
  await assert.rejects(writer.send("editor", "hi", { timeout: -1 }), { name: "TypeError", message: /timeout: give a finite/ });
  await assert.rejects(writer.send("editor", "\ud800"), { code: "malformed" });
  await assert.rejects(writer.serve(() => {}), /a handler already/);
  await assert.rejects(home.agent("writer").connect(), HomeError);
  await writer.close();
  await stop();
  await assert.rejects(home.agent("writer").connect(url), StoreError);
});

test("spawn, peer chat and events", async (t) => {
  const { home, connect } = await site(t);
  const runs = queue();
  const writer = await connect("writer", (run) => runs.put(run) ?? "Found three.");
  const { childSession } = await writer.spawn("writer", "Find sources", { label: "sources" });
  const [task, announce] = [await runs.get(), await runs.get()];
  assert.deepEqual([task.step, task.session, task.label], ["spawn", childSession, "sources"]);
  assert.match(announce.message, /Found three\./);

  assert((await (await connect("editor")).sendSibling("writer", "Lunch?")).ok);
  assert.equal((await runs.get()).step, "sibling");
  const position = await writer.event("tool.call", { tool: "search" });
  assert.equal((await home.auditTail()).find(({ seq }) => seq === position).identity, "writer");
});

test("a send inside a handler continues the chain and names its parent", async (t) => {
  const { home, connect } = await site(t);
  const [researcher, answers, release] = [await connect("researcher"), queue(), queue()];
  const editor = await connect("editor", async (run) => {
    if (run.message.includes("Inside")) return codes(await editor.send("writer", "Back to you", { timeout: 5000 }))[0];
  });
  const writer = await connect("writer", async () => {
    await sleep(1);
    answers.put(await writer.send("editor", "Inside", { handoff: true }));
    answers.put(await researcher.send("editor", "By another client", { handoff: true }));
    void release.get().then(async () => answers.put(await writer.send("editor", "Afterwards", { handoff: true })));
  });
  const outer = await researcher.send("writer", "Write it", { handoff: true });
  release.put();
  const all = [await answers.get(), await answers.get(), await answers.get()];
  assert.match(all[0].reply, /cycle/);
  const parents = await Promise.all(all.map(async ({ handoff }) => (await home.handoffShow(handoff)).parent));
  assert.deepEqual(parents, [outer.handoff, null, null]);
});

test("a task that runs out of time is aborted", async (t) => {
  const { connect } = await site(t);
  const seen = queue();
  const writer = await connect("writer", async ({ step, signal }) => {
    if (step === "spawn") seen.put(await sleep(60_000, "slept", { signal }).catch((error) => error.name));
  });
  await writer.spawn("writer", "Take your time", { timeout: 500 });
  assert.equal(await seen.get(), "AbortError");
});

test("a signal or closing ends a wait, and handlers may clean up", async (t) => {
  const { connect } = await site(t);
  const [started, cleaned, aborter] = [queue(), [], new AbortController()];
  const writer = await connect("writer", async ({ signal }) => {
    started.put();
    await once(signal, "abort");
    cleaned.push(await sleep(50, true));
  });
  const researcher = await connect("researcher");
  const aborted = researcher.send("writer", "hello", { signal: aborter.signal });
  const closed = assert.rejects(researcher.send("writer", "hello"), { code: "closed" });
  await started.get();
  aborter.abort();
  await assert.rejects(aborted, { name: "AbortError" });
  await Promise.all([researcher.close(), closed, writer.close(), writer.wait()]);
  assert.deepEqual(cleaned, [true]);
  await assert.rejects(researcher.send("writer", "hello"), { code: "closed" });
});

test("a client comes back after its gateway does", async (t) => {
  const { connect, stop, resume } = await site(t);
  const warned = t.mock.method(process, "emitWarning", () => {});
  await connect("writer", () => "Still here.");
  const researcher = await connect("researcher");
  await stop();
  await resume();
  await until(async () => (await researcher.send("writer", "hello", { once: true })).ok);
  assert(warned.mock.calls.some(({ arguments: [warning] }) => /reconnecting/.test(warning)));
});

const program = (path, url, handler) => `
  const { Home } = await import(${JSON.stringify(import.meta.resolve("handseal"))});
  const client = await (await Home.open(${JSON.stringify(path)})).agent("writer").connect("${url}");
  await client.serve(${handler});`;

test("a client keeps its process alive until it is closed", async (t) => {
  const { path, url, connect } = await site(t);
  const args = ["--input-type=module", "--eval", program(path, url, "() => client.close()")];
  const ended = promisify(execFile)(process.execPath, args, { cwd: ROOT, timeout: 60_000 });
  const researcher = await connect("researcher");
  await until(async () => codes(await researcher.send("writer", "Stop"))[0] === "cut-short");
  assert.equal((await ended).stderr, "");
});

test("a worker thread that ends takes its agent off the gateway", async (t) => {
  const { path, url, connect } = await site(t);
  const worker = new Worker(new URL(`data:text/javascript,${encodeURIComponent(program(path, url, "() => {}"))}`));
  const researcher = await connect("researcher");
  await until(async () => (await researcher.send("writer", "hello", { once: true })).ok);
  await worker.terminate();
  await until(async () => codes(await researcher.send("writer", "hello", { timeout: 0 }))[0] === "away");
});
