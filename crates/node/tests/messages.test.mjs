import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { HandsealError, Home, Refused, clean } from "handseal";

import { codes, command, fresh, team } from "./support.mjs";

const TEXT = "Café 👩‍💻 1.0 0.000001\r\n日本語";

test("a message arrives once, as an object, as text or as bytes", async () => {
  const { home, researcher } = await team();
  for (const carry of [structuredClone, JSON.stringify, (it) => Buffer.from(JSON.stringify(it))]) {
    const request = carry(await researcher.sign({ to: "writer", message: TEXT, context: "The notes" }));
    const { ok, verified, wrapped, sender, recipient, session, message } = await home.check(request);
    assert.deepEqual(
      [ok, verified, wrapped, sender, recipient, session],
      [true, true, true, "researcher", "writer", "agent:writer:main"],
    );
    assert.match(message, /The notes[^]*Café|Café[^]*The notes/);
    const again = await home.check(request);
    assert.deepEqual([again.ok, codes(again), again.message, again.recipient], [false, ["replay"], null, null]);
  }
});

test("peer chat arrives, and an agent speaks in its session", async () => {
  const { home, researcher } = await team();
  const chat = await home.check(await researcher.signSibling({ to: "writer", text: "Lunch?" }));
  assert.deepEqual([chat.sender, chat.recipient], ["researcher", "writer"]);
  const reviewer = home.agent("agent:writer:review");
  assert.deepEqual(await reviewer.identify(), { name: reviewer.name, session: "agent:writer:review" });
  const { params } = await reviewer.sign({ to: "researcher", message: "Done" });
  assert.equal(params.agentEnvelope.senderSessionKey, "agent:writer:review");
});

test("the command and Node check each other", async () => {
  const { path, home, researcher } = await team();
  const request = JSON.stringify(await researcher.sign({ to: "writer", message: TEXT }));
  assert(JSON.parse(command(path, ["check", "--json"], request)).verified);
  assert.deepEqual(codes(await home.check(request)), ["replay"]);
  assert((await home.check(command(path, ["sign", "--from", "writer", "--to", "researcher", TEXT]))).ok);
});

test("what is not a request is rejected", async () => {
  const { home } = await team();
  const odd = [Buffer.of(0xff), "", "[]", {}, { method: "\ud800" }, null, undefined];
  for (const verdict of await Promise.all(odd.map((it) => home.check(it)))) {
    assert.deepEqual(codes(verdict), ["malformed"]);
  }
});

test("a lone surrogate never passes for the U+FFFD that was signed", async () => {
  const { home, researcher } = await team();
  const request = JSON.stringify(await researcher.sign({ to: "writer", message: "a\ufffd" }));
  const altered = request.replace("\ufffd", "\ud800");
  assert.deepEqual(codes(await home.check(altered)), ["malformed"]);
  assert.deepEqual(codes(await home.check(JSON.parse(altered))), ["malformed"]);
  assert((await home.check(request)).ok);
});

test("a lone surrogate is refused wherever text goes", async () => {
  const { home, researcher } = await team();
  const lone = "😀\udc00";
  for (const call of [
    () => researcher.sign({ to: "writer", message: lone }),
    () => researcher.sign({ to: "writer", message: "a", context: lone }),
    () => researcher.handoffRequest("writer", lone),
    () => home.event("note", { [lone]: 1 }),
    () => home.session(lone, () => {}),
    () => Home.init(fresh(lone)),
    async () => researcher.quoting(lone),
    async () => clean(lone),
  ]) {
    await assert.rejects(call, { name: "Refused", code: "malformed", message: /lone surrogate/ });
  }
});

test("what would be rejected is not signed", async () => {
  const { home, researcher } = await team();
  const large = researcher.sign({ to: "writer", message: "a".repeat(300_000) });
  await assert.rejects(large, (error) => error instanceof Refused && error instanceof HandsealError);
  await assert.rejects(large, { code: "too-large" });
  await assert.rejects(researcher.sign({ to: "stranger", message: "hello" }), { code: "not-allowed" });
  await assert.rejects(home.agent("writter").identify(), { name: "Refused", message: /writer/ });
  assert.equal(clean("\x1b[31mred\x1b[0m"), "red");
});

test("a wrong type or a misspelt option is a TypeError that names it", async () => {
  const { path, home, researcher } = await team();
  for (const [call, message] of [
    [() => researcher.sign("writer", "hello"), /takes \{ to, message \}/],
    [() => researcher.sign({ to: "writer" }), /missing field `message`$/],
    [() => researcher.sign({ to: "writer", message: 7 }), /expected a string/],
    [() => researcher.handoffRequest("writer", "x", { deadlin: "1m" }), /deadlin/],
    [() => researcher.handoffRequest("writer", "x", { deadline: new Date(NaN) }), /Invalid Date/],
    [() => researcher.handoffRequest("writer", "x", { hops: NaN }), /NaN/],
    [() => researcher.handoffRequest("writer", { path }), /a payload is/],
    [() => home.verify({ checkpoints: [] }), /checkpoints/],
    [() => home.keysAdd(), /name the agent/],
    [async () => new Home(path), /Home.open/],
    [() => Home.open(path, { stor: "x" }), /stor/],
  ]) {
    await assert.rejects(call, { name: "TypeError", message });
  }
});

test("a missing home is a HomeError, and a weak mode a warning", async () => {
  await assert.rejects(Home.open(fresh()), { name: "HomeError", code: "setup" });
  const { path, home, researcher } = await team();
  const request = await researcher.sign({ to: "writer", message: "hello" });
  const config = `${path}/handseal.json`;
  writeFileSync(config, readFileSync(config, "utf8").replace('"enforce"', '"warn"'));
  const [[warning]] = await Promise.all([once(process, "warning"), home.check(request)]);
  assert.equal(warning.name, "HandsealWarning");
  assert.match(warning.message, /^secure-defaults.agent-message-signing/);
});
