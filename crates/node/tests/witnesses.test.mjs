import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";

import { Home, verify } from "handseal";

import { ROOT, fresh, ownerOf } from "./support.mjs";

const stored = (name) => join(ROOT, "fixtures/stored/5/witnesses", name);
const [owner, witness] = ["owner", "witness"].map((name) => readFileSync(stored(name), "utf8"));

test("a witness is asked, and outlasts a rotation that keeps the log key", async (context) => {
  const server = createServer((_, response) => response.writeHead(404).end()).listen(0, "127.0.0.1");
  context.after(() => server.close());
  await once(server, "listening");
  const home = await Home.init(fresh(), { agents: "writer" });
  const vkey = await home.vkey();
  assert.equal(await home.witnessesAdd(witness, `http://127.0.0.1:${server.address().port}`), true);
  const [listed] = await home.witnessesList();
  assert.deepEqual(listed.problem, { code: "unknown-log", detail: vkey });
  await home.ownersRotate({ keepLogKey: true });
  assert.equal(await home.vkey(), vkey);
  await home.witnessesRemove(listed.name);
  assert.deepEqual(await home.witnessesList(), []);
});

test("verify takes witnesses, a quorum and an origin", async () => {
  const report = await verify(stored("proof"), { owner, witness, quorum: 1 });
  assert.equal(report.ok && report.witnesses.times.length > 1, true);
  const other = await verify(stored("proof"), { owner, witness, origin: "other" });
  assert.equal(other.integrity.issues[0].issue, "origin_mismatch");
});

test("a proof is linked to a kept checkpoint", async () => {
  const home = await Home.init(fresh(), { agents: ["researcher", "writer"] });
  const [since, file] = [await home.checkpoint(), fresh("proof")];
  const request = await home.agent("researcher").handoffRequest("writer", "task");
  writeFileSync(file, await home.linkProof(await home.prove(request), since));
  const report = await verify(file, { owner: await ownerOf(home), checkpoint: since });
  assert.deepEqual(report.integrity.issues, []);
});
