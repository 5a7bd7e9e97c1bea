import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { Home, Signer } from "handseal";

import { COMMAND, codes, configure, fresh, keyService, ownerOf, team, until } from "./support.mjs";

const HELLO = { to: "writer", message: "hello" };

async function states(home, agent) {
  return (await home.keysList()).filter((key) => key.agent === agent).map(({ state }) => state);
}

test("a key is added, rotated and revoked", async () => {
  const { home, researcher } = await team();
  const added = await home.keysAdd("editor");
  assert.deepEqual(added, { publicKey: await home.keysPublic("editor"), registered: true, code: null });
  await home.keysRotate("researcher");
  assert.deepEqual(await states(home, "researcher"), ["active", "retired"]);

  const [request, since] = [await researcher.sign(HELLO), new Date(Date.now() - 3_600_000)];
  await home.keysRevoke("researcher", { since });
  assert.deepEqual(codes(await home.check(request)), ["revoked"]);
  assert.deepEqual((await home.keysList()).find(({ state }) => state === "revoked").since, since);
  await assert.rejects(home.keysRotate("writer", { public: added.publicKey, onDisk: true }), /only one of/);
});

test("another home takes the owner's word, and follows its successor", async () => {
  const { home, researcher } = await team();
  const far = await Home.init(fresh(), { owner: await ownerOf(home) });
  await home.keysAddLog({ public: await far.keysPublicLog() });
  const successor = await home.ownersRotate();
  await far.keysImport(await home.keysExport());
  assert.equal(await far.keysPublic("researcher"), await home.keysPublic(researcher.name));
  assert.deepEqual(await far.ownersList(), [{ publicKey: successor, local: false }]);

  const other = await ownerOf((await team()).home);
  assert.equal(await home.ownersPin(other, { label: "spare" }), true);
  await home.ownersUnpin(other);
  assert.deepEqual(await home.ownersList(), [{ publicKey: successor, local: true }]);
});

test("functions sign for the owner and an agent, also after a close", async () => {
  const [owner, service] = [keyService(), keyService()];
  const { path, home, researcher } = await team({
    signers: { researcher: service.signer },
    ownerSigner: owner.signer,
  });
  assert.equal(await ownerOf(home), owner.signer.publicKey);
  assert.doesNotMatch(readFileSync(`${path}/secrets/agent-keys/researcher.json`, "utf8"), /PRIVATE/);
  await home.close();
  assert((await home.check(await researcher.sign(HELLO))).ok);
  const without = (await Home.open(path)).agent("researcher");
  await assert.rejects(without.sign(HELLO), { name: "StoreError", code: "unavailable" });
});

test("a function that fails, lies or hangs is named", async () => {
  const service = keyService({ timeout: 2000 });
  const { researcher } = await team({ signers: { researcher: service.signer } });
  for (const [sign, message] of [
    [() => assert.fail("no quota"), /threw AssertionError: no quota/],
    [() => "text", /as 64 bytes/],
    [keyService().sign, /wrong signature/],
    [() => new Promise((resolve) => (service.late = resolve)), /did not answer within 2s/],
  ]) {
    service.sign = sign;
    await assert.rejects(researcher.sign(HELLO), { name: "StoreError", message });
  }
  assert.throws(() => new Signer("no key", service.sign), /its key is not/);
});

test("a program is a signer, by its reference", async () => {
  const { home, researcher } = await team();
  const script = fresh("signer.cjs");
  writeFileSync(
    script,
    `const [crypto, fs] = [require("crypto"), require("fs")], file = __filename + ".pem";
     const pem = { format: "pem", type: "pkcs8" };
     if (!fs.existsSync(file)) fs.writeFileSync(file, crypto.generateKeyPairSync("ed25519").privateKey.export(pem));
     const key = fs.readFileSync(file);
     process.stdout.write(process.argv[2] === "sign"
       ? crypto.sign(null, fs.readFileSync(0), key)
       : crypto.createPublicKey(key).export({ ...pem, type: "spki" }));`,
  );
  const reference = `exec:'${process.execPath}' '${script}'`;
  const { publicKey } = await home.keysRotate("researcher", { signer: reference });
  assert.equal(publicKey, (await Signer.open(reference)).publicKey);
  assert((await home.check(await researcher.sign(HELLO))).ok);
});

async function serve(t, path) {
  const args = ["--home", path, "serve", "--listen", "127.0.0.1:0"];
  const server = spawn(COMMAND, args, { stdio: ["ignore", "pipe", "ignore"] });
  t.after(() => server.kill() && once(server, "exit"));
  return String(await once(server.stdout, "data")).match(/ws:\S+/)[0];
}

test("a joined agent's handoff goes through its gateway", async (t) => {
  const { path, home, researcher } = await team();
  configure(path, (messaging) => (messaging.rules = [{ from: "researcher", to: "editor" }]));
  const gateway = await serve(t, path);
  const joining = await Home.join(gateway, { owner: await ownerOf(home), agent: "editor", path: fresh() });
  await home.keysApprove(joining.code, { gateway });
  const far = await joining.wait();

  await researcher.through(gateway).handoffRequest("editor", "Task", { id: "job" });
  await assert.rejects(far.agent("editor").handoffAck("job", "Task"), { code: "no-handoff" });
  const editor = far.agent("editor").through();
  await editor.workingOn("job", "Task", () => editor.handoffCheckOpen("job"));
  assert.equal((await home.handoffShow("job")).state, "done");
  await far.close();
});

test("a home joins, rotates, and hears of a revocation by itself", async (t) => {
  const { path, home } = await team();
  const gateway = await serve(t, path);
  const config = fresh("quick.json");
  writeFileSync(config, "{agents: {messaging: {signing: {keysExpireSeconds: 8}}}}");

  const joining = await Home.join(gateway, { owner: await ownerOf(home), agent: "editor", path: fresh(), config });
  await assert.rejects(joining.wait({ timeout: 0 }), { name: "StoreError", message: /not heard/ });
  await assert.rejects(joining.wait({ signal: AbortSignal.abort() }), { name: "AbortError" });
  assert.equal((await home.keysApprove(joining.code, { dryRun: true })).agent, "editor");
  assert.deepEqual(await states(home, "editor"), []);
  await home.keysApprove(joining.code, { gateway });
  const far = await joining.wait();

  const { code, publicKey } = await far.keysRotate("editor");
  assert((await home.keysApprove(code, { gateway })).countersigned);
  await far.keysSync();
  assert.equal(await far.keysPublic("editor"), publicKey);
  await home.keysRevoke("researcher", { gateway });
  await until(async () => (await states(far, "researcher"))[0] === "revoked");
  await far.close();
});
