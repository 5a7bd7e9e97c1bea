import assert from "node:assert/strict";
import { test } from "node:test";

import { verify } from "handseal";

import { command, fresh, ownerOf, team } from "./support.mjs";

test("a session numbers its events in the order of the calls", async () => {
  const { home } = await team();
  const steps = Array.from({ length: 30 }, (_, step) => ({ step }));
  const positions = await home.session("nightly", { agent: "writer" }, (session) =>
    Promise.all(steps.map((detail) => session.event("tool.call", detail))),
  );
  const records = await home.auditTail({ n: 100, action: "tool.call" });
  assert.deepEqual(records.map(({ seq }) => seq), positions);
  for (const [at, { sessionId, sessionSeq, identity, detail }] of records.entries()) {
    assert.deepEqual([sessionId, sessionSeq, identity, detail], ["nightly", at + 1, "writer", steps[at]]);
  }
  assert.equal((await home.verify()).completeness.sessions_complete, 1);
});

test("an event that JSON would change is refused, and shows as a gap", async () => {
  const { home } = await team();
  const ended = home.session("nightly", async (session) => {
    for (const detail of [{ n: NaN }, { n: 1n }, new Map([[1, 2]]), () => {}]) {
      await assert.rejects(session.event("tool.call", detail), { name: "Refused", code: "malformed" });
    }
    throw new RangeError("stop");
  });
  await assert.rejects(ended, RangeError);
  assert.deepEqual((await home.auditTail(1))[0].detail, { error: "RangeError" });
  assert.match((await home.verify()).completeness.issues[0].issue, /gap/);
});

test("an event says whether its agent signed it", async () => {
  const { home } = await team();
  for (const agent of ["writer", "stranger"]) await home.event("note", {}, { agent });
  assert.deepEqual((await home.auditTail({ action: "note" })).map(({ signed }) => signed), [true, false]);
});

test("an export verifies under its owner and no other", async () => {
  const [{ path, home }, other] = await Promise.all([team(), team()]);
  await home.event("deploy", { version: 2 }, { agent: "writer" });
  const [folder, checkpoint, owner] = [fresh("audit"), await home.checkpoint(), await ownerOf(home)];
  await home.export(folder);
  const { ok, severity, ...printed } = await verify(folder, { owner, checkpoint });
  assert.deepEqual([ok, severity], [true, null]);
  assert.deepEqual(printed.integrity, JSON.parse(command(path, ["verify", "--json"])).integrity);
  assert.equal((await verify(folder, { owner: await ownerOf(other.home) })).ok, false);
  await other.home.event("deploy");
  assert.equal((await home.verify({ checkpoint: await other.home.checkpoint() })).ok, false);
});

test("the log and the rules answer questions", async () => {
  const { home, researcher } = await team();
  for (let n = 0; n < 25; n++) await home.check(await researcher.sign({ to: "writer", message: `${n}` }));
  await assert.rejects(researcher.sign({ to: "writer", message: "<|im_start|>" }), { name: "Refused" });
  const [refusal] = await home.auditTail({ outcome: "denied" });
  assert.deepEqual(await home.auditTail({ after: refusal.seq - 1, reason: refusal.codes[0], n: 1 }), [refusal]);
  assert.equal(JSON.parse(await home.proveRecord(refusal.seq)).records[0].index, refusal.seq);
  assert.deepEqual([refusal.action, refusal.identity], ["gateway.refusal", "researcher"]);
  assert.equal((await home.auditTail()).length, 20);
  assert.equal((await home.auditTail({ since: "yesterday" })).length, refusal.seq + 1);
  assert.deepEqual(await home.auditTail({ since: new Date(+refusal.time + 1000) }), []);
  assert.equal((await home.rulesCheck("researcher", "writer")).allowed, true);
  assert.equal((await home.rulesCheck("researcher", "stranger")).allowed, false);
});
