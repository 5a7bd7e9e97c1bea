import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { claimedBy, verify } from "handseal";

import { command, fresh, ownerOf, team } from "./support.mjs";

const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");

test("a task is requested, worked on, accepted and proven", async () => {
  const { path, home, researcher, writer } = await team();
  const deadline = new Date(Date.now() + 600_000);
  const request = await researcher.handoffRequest("writer", "Task", { id: "job", deadline, hops: 2 });
  assert.deepEqual(
    [request.kind, request.author, request.counterparty, request.contentHash, request.deadline, request.hops],
    ["request", "researcher", "writer", sha256("Task"), deadline, 2],
  );
  assert.deepEqual(claimedBy(request.token), request);

  const work = await writer.workingOn(request.token, "Task", async ({ ack }) => {
    await writer.handoffCheckOpen(ack);
    const child = await writer.handoffRequest("researcher", "Part", { parent: ack });
    assert.deepEqual([child.parent, child.hops], ["job", 1]);
    assert.equal((await researcher.handoffDecline(child, "busy")).reason, "busy");
    return "Done";
  });
  assert.deepEqual([work.result.status, work.result.contentHash], ["done", sha256("Done")]);
  await researcher.handoffAccept(work.result, work.output);

  const { tokens, ...shown } = await home.handoffShow("job");
  assert.deepEqual(shown, JSON.parse(command(path, ["handoff", "show", "job", "--json"])));
  assert.equal(tokens[0], request.token);
  assert.deepEqual((await home.handoffList()).map(({ state }) => state), ["accepted", "declined"]);
  const proof = fresh("job.proof");
  writeFileSync(proof, await home.prove(request));
  assert.equal((await verify(proof, { owner: await ownerOf(home) })).severity, null);
});

test("work that throws, or returns no payload, is signed as a failure", async () => {
  const { researcher, writer } = await team();
  const fails = () => Promise.reject(new RangeError("no \ud800"));
  for (const [body, name] of [[fails, "RangeError"], [() => ({ answer: 42 }), "TypeError"]]) {
    let work;
    const request = await researcher.handoffRequest("writer", "Task");
    await assert.rejects(writer.workingOn(request, "Task", (it) => body((work = it))), { name });
    assert(work.output.startsWith(`${name}: `));
    assert.deepEqual([work.result.status, work.result.contentHash], ["failed", sha256(work.output)]);
  }
});

test("no work starts on a task that differs, or that was cancelled", async () => {
  const { researcher, writer } = await team();
  const request = await researcher.handoffRequest("writer", "Pay 1");
  await assert.rejects(writer.workingOn(request, "Pay 2", assert.fail), { code: "payload_mismatch" });
  await writer.handoffAck(request, "Pay 1");
  await researcher.handoffCancel(request);
  await assert.rejects(writer.handoffCheckOpen(request), { name: "Refused", message: /cancel/ });
});

test("bytes are hashed as they were at the call, and a file is streamed", async () => {
  const { researcher, writer } = await team();
  const bytes = Buffer.from("--\xff task", "latin1").subarray(2);
  const [file, hash] = [fresh("task"), sha256(bytes)];
  writeFileSync(file, bytes);
  const waiting = Array.from({ length: 20 }, () => researcher.handoffRequest("writer", bytes));
  bytes.fill(0);
  const last = (await Promise.all(waiting)).at(-1);
  assert.equal(last.contentHash, hash);
  assert.equal((await writer.handoffAck(last, pathToFileURL(file))).contentHash, hash);
  assert.equal((await writer.handoffResult(last, "")).contentHash, sha256(""));
  const absent = researcher.handoffRequest("writer", pathToFileURL(fresh()));
  await assert.rejects(absent, { name: "HomeError", message: /cannot read/ });
});
