import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { test } from "node:test";

import { Home, verify } from "handseal";

import { configure, fresh, ownerOf, until } from "./support.mjs";

async function company(org, rule) {
  const path = fresh();
  const home = await Home.init(path, { agents: "assistant", org });
  configure(path, (messaging) => {
    messaging.rules = [rule];
    messaging.signing.partnerPollSeconds = 1;
  });
  await home.close();
  return home;
}

function companies() {
  return Promise.all([
    company("acme", { from: "assistant", to: "assistant@globex" }),
    company("globex", { from: "assistant@*", to: "assistant" }),
  ]);
}

test("two organisations settle a task by their proofs", async () => {
  const [acme, globex] = await companies();
  for (const [home, other] of [[acme, globex], [globex, acme]]) {
    await home.partnersAdd(await other.org(), await ownerOf(other));
    assert.equal(await home.partnersImport(await other.orgBundle({ validFor: "1h" })), "changed");
  }
  const [asker, quoter] = [acme.agent("assistant"), globex.agent("assistant")];
  const request = await asker.handoffRequest("assistant@globex", "Quote", { id: "job" });
  const work = await quoter.quoting("1,200 EUR").workingOn(request.token, "Quote", () => '"1,200 EUR"');
  assert.deepEqual([work.ack.interactionId, work.ack.counterparty], ["job@acme", "assistant@acme"]);
  assert.equal((await acme.handoffRecord(work.ack.token)).author, "assistant@globex");
  await globex.handoffRecord((await asker.handoffAccept(work.result, work.output)).token);

  const [ours, other] = [fresh("acme.proof"), fresh("globex.proof")];
  writeFileSync(ours, await acme.prove("job"));
  writeFileSync(other, await globex.prove("job@acme"));
  const owner = await ownerOf(acme);
  const report = await verify(ours, { other, owner, partners: { globex: await ownerOf(globex) } });
  assert.equal(report.severity, null);
  assert.equal((await verify(ours, { other, owner, partners: { globex: owner } })).ok, false);

  await acme.partnersRemove("globex");
  await assert.rejects(acme.partnersImport(await globex.orgBundle()), /not a partner/);
});

test("a name that no organisation can have makes no home", async () => {
  const path = fresh();
  await assert.rejects(Home.init(path, { org: "a@b" }), { name: "Refused", code: "malformed" });
  assert(!existsSync(path));
});

test("an open home polls its partners", async (t) => {
  const [acme, globex] = await companies();
  const publisher = createServer(async (_, response) => response.end(await globex.orgBundle()));
  t.after(() => publisher.close());
  await once(publisher.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${publisher.address().port}`;
  await acme.partnersAdd("globex", await ownerOf(globex), { url });
  assert.deepEqual(await acme.partnersRefresh(), { globex: null });

  await globex.keysAdd("clerk");
  await until(async () => (await acme.partnersList())[0].agents.includes("clerk@globex"));
  assert((await acme.partnersList())[0].expiresAt > new Date());
  await acme.close();
});
