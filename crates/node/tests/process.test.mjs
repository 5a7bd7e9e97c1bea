// What the package does to its host: threads, the event loop, and the exit.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { readFile, rename } from "node:fs/promises";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { Home } from "handseal";

import { ROOT, codes, command, fresh, keyService, program, team, until } from "./support.mjs";

test("checks in flight together each get their own verdict", async () => {
  const { home, researcher } = await team();
  const sign = (_, n) => researcher.sign({ to: "writer", message: `No. ${n}.` });
  const requests = await Promise.all(Array.from({ length: 600 }, sign));
  const verdicts = await Promise.all(requests.flatMap((it) => [it, "[]", it]).map((it) => home.check(it)));
  for (const n of requests.keys()) {
    const [first, malformed, second] = verdicts.slice(3 * n);
    const [delivered, replayed] = first.ok ? [first, second] : [second, first];
    assert(delivered.message.includes(`No. ${n}.`));
    assert.deepEqual([codes(malformed), codes(replayed)], [["malformed"], ["replay"]]);
  }
  assert.equal((await home.verify()).messages.messages_valid, 600);
});

test("every check hears that the home is damaged, and later ones that it is mended", async () => {
  const { path, home } = await team();
  await home.close();
  await rename(path, `${path}.away`);
  const settled = await Promise.allSettled(Array.from({ length: 40 }, () => home.check("{}")));
  assert.deepEqual(new Set(settled.map(({ reason }) => reason.name)), new Set(["HomeError"]));
  await rename(`${path}.away`, path);
  assert.deepEqual(codes(await home.check("{}")), ["malformed"]);
});

test("a signer that hangs holds up only its own agent", async () => {
  const service = keyService({ timeout: 60_000 });
  const { path, home, researcher, writer } = await team({ signers: { researcher: service.signer } });
  const [{ sign }, held] = [service, []];
  service.sign = (bytes) => new Promise((resolve) => held.push(() => resolve(sign(bytes))));
  // More than the pool has threads.
  const stuck = Array.from({ length: 600 }, () => researcher.sign({ to: "writer", message: "late" }));
  await until(() => held.length === 16);

  assert((await home.check(await writer.sign({ to: "researcher", message: "hello" }))).ok);
  assert.match(await readFile(`${path}/handseal.json`, "utf8"), /enforce/);
  assert.equal(held.length, 16);
  service.sign = sign;
  for (const release of held) release();
  assert((await home.check((await Promise.all(stuck)).at(-1))).ok);
});

const LOGS = (path) => `
  import { Home, Signer } from "handseal";
  globalThis.home = await Home.open(${JSON.stringify(path)});
  globalThis.signer = new Signer(await home.keysPublic("writer"), () => {});
  for (let n = 0; n < 3; n++) await home.event("note");`;

for (const [how, flags, source] of [
  ["by itself", [], LOGS],
  ["by process.exit", [], (path) => `${LOGS(path)} process.exit();`],
  ["after a collection", ["--expose-gc"], (path) => `${LOGS(path)} home = null; gc(); setImmediate(process.exit);`],
  [
    "after its worker",
    [],
    (path) => `import { Worker, isMainThread } from "node:worker_threads"; ${LOGS(path)}
      if (isMainThread) new Worker(new URL(import.meta.url));`,
  ],
]) {
  test(`a program with an open home that polls ends ${how}, and signs a checkpoint`, async () => {
    const { path, home } = await team({ org: "acme" });
    await home.close();
    program(source(path), { flags });
    const { evidence, integrity } = JSON.parse(command(path, ["verify", "--json"]));
    assert(integrity.records >= 3);
    assert.equal(evidence.records_beyond_checkpoint, 0);
  });
}

for (const page of ["README.md", "docs/node.md", "crates/node/README.md"]) {
  test(`the programs in ${page} run`, async () => {
    const blocks = [...readFileSync(join(ROOT, page), "utf8").matchAll(/```js\n([^]*?)```/g)];
    const state = fresh("state");
    program(blocks.map(([, code]) => code).join("\n"), { cwd: dirname(state) });
    assert.equal((await (await Home.open(state)).verify()).severity, null);
  });
}
