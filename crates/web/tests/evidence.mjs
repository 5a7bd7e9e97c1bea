// Makes evidence with the command, and forges it.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import crypto from "node:crypto";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const STORED = join(import.meta.dirname, "../../../fixtures/stored");
export const LOG = "0000000000000000.jsonl";
export const MARKUP = "</q></pre>\"'><img/src=x/onerror=alert(1)><script>alert(1)</script>\u202e";
export const site = fs.mkdtempSync(join(tmpdir(), "handseal-web-"));
export const path = (...names) => join(site, ...names);
export const read = (...names) => fs.readFileSync(path(...names), "utf8");

export function write(name, bytes) {
  fs.writeFileSync(path(name), bytes);
  return path(name);
}

/** Runs the command in the site, apart from the developer's own settings. */
export function run(args, input = "") {
  const env = { HOME: site, HANDSEAL_HOME: "home" };
  return spawnSync(process.env.XTASK_COMMAND, args, { cwd: site, env, input, encoding: "utf8", maxBuffer: Infinity });
}

export function handseal(args, input) {
  const { status, stdout, stderr } = run(args.split(" "), input);
  assert.equal(status, 0, stderr);
  return stdout;
}

/** A log with messages, a replay, an event, and a finished and a declined handoff. Gives the owner's key. */
export function keeper() {
  handseal("init --agents researcher,writer,editor");
  write("task.txt", "Summarise the interviews\n");
  write("context.txt", "background");
  write("message.txt", "Hello");
  const hello = handseal("sign --from researcher --to writer --context background Hello");
  assert.equal(run(["check"], hello + hello).status, 1);
  write("early.checkpoint", handseal("checkpoint"));
  handseal("handoff request --from researcher --to writer --id notes-1 task.txt");
  handseal("handoff ack --as writer notes-1 task.txt");
  handseal("handoff result --as writer notes-1", "The summary");
  handseal("handoff request --from writer --to editor --id draft-2", "Edit it");
  handseal(`handoff decline --as editor draft-2 --reason ${MARKUP}`);
  handseal("audit append --action tool.call --agent writer");
  handseal("export export");
  write("kept.checkpoint", handseal("checkpoint"));
  write("message.proof", handseal(`prove --record ${JSON.parse(handseal("audit tail --json --action agent.message.verify --outcome ok")).seq}`));
  write("notes.proof", handseal("prove notes-1"));
  return handseal("keys public --owner").trim();
}

/** A copy of a folder in which `change` has been applied to one file. `undefined` removes it. */
export function forge(name, file, change, folder = path("export")) {
  fs.cpSync(folder, path(name), { recursive: true });
  const changed = change(read(name, file));
  assert.notEqual(changed, read(name, file));
  if (changed === undefined) fs.rmSync(path(name, file));
  else write(join(name, file), changed);
  return path(name);
}

export const lines = (change) => (text) => `${change(text.trimEnd().split("\n")).join("\n")}\n`;

const sha256 = (...parts) => parts.reduce((hash, part) => hash.update(part), crypto.createHash("sha256")).digest();
const leaf = (line) => sha256("\0", line);
const secret = (file) => crypto.createPrivateKey(JSON.parse(read("home/secrets", file)).privateKeyPem);

function root(leaves) {
  if (leaves.length === 1) return leaves[0];
  const half = 2 ** Math.ceil(Math.log2(leaves.length) - 1);
  return sha256("\x01", root(leaves.slice(0, half)), root(leaves.slice(half)));
}

/** Repairs the numbers and links, which takes no secret. */
export function relink(all) {
  let prev = "0".repeat(64);
  return all.map((line, seq) => {
    const linked = line.replace(/"seq":\d+/, `"seq":${seq}`).replace(/"prev":"\w+"/, `"prev":"${prev}"`);
    prev = leaf(linked).toString("hex");
    return linked;
  });
}

/** An export of these lines that the keeper has signed, in files of 30,000 lines. */
export function reseal(name, unlinked) {
  const all = relink(unlinked);
  const [origin, , , , signed] = read("export/checkpoint").split("\n");
  const text = `${origin}\n${all.length}\n${root(all.map(leaf)).toString("base64")}\n`;
  const keyId = Buffer.from(signed.split(" ")[2], "base64").subarray(0, 4);
  const signature = Buffer.concat([keyId, crypto.sign(null, Buffer.from(text), secret("log-key.json"))]);
  fs.mkdirSync(path(name));
  write(join(name, "checkpoint"), `${text}\n— ${origin} ${signature.toString("base64")}\n`);
  for (let first = 0, offset = 0; first < all.length; first += 30_000) {
    const bytes = Buffer.from(`${all.slice(first, first + 30_000).join("\n")}\n`);
    write(join(name, `${String(offset).padStart(16, "0")}.jsonl`), bytes);
    offset += bytes.length;
  }
  return path(name);
}

/** The export, filled up with signed messages. The command would take minutes to write as many. */
export function long(records) {
  const all = read("export", LOG).trimEnd().split("\n");
  const model = all.find((line) => line.includes('"envelope"'));
  const { envelope } = JSON.parse(model).detail;
  const key = secret("agent-keys/researcher.json");
  const signed = "version alg senderAgentId senderSessionKey recipientSessionKey nonce timestamp payloadSha256 keyId".split(" ");
  while (all.length < records) {
    const own = { ...envelope, nonce: String(all.length).padStart(envelope.nonce.length, "n") };
    const input = `kolo-agent-msg-v1\n${JSON.stringify(signed.map((name) => own[name]))}`;
    const signature = crypto.sign(null, Buffer.from(input), key).toString("base64url");
    all.push(model.replaceAll(envelope.nonce, own.nonce).replace(envelope.signature, signature));
  }
  return reseal("long", all);
}

/** Every stored log and proof, with the first owner that it names. */
export function stored() {
  return fs.readdirSync(STORED, { recursive: true }).sort().flatMap((name) => {
    const file = join(STORED, name);
    if (!/(^|[/.])proof$|\/checkpoint$/.test(name) || !fs.statSync(file).isFile()) return [];
    const evidence = name.endsWith("proof") ? file : join(file, "..");
    const files = evidence === file ? [file] : fs.readdirSync(evidence).sort().map((it) => join(evidence, it));
    const text = files.filter((it) => fs.statSync(it).isFile()).map((it) => fs.readFileSync(it, "utf8")).join("");
    const owner = /"owner": ?"([\w-]{43})"/.exec(text)?.[1];
    return owner ? [{ name, given: { evidence: [evidence], owners: [owner] } }] : assert.fail(`${name} names no owner`);
  });
}

/** A witness, with its key as it would publish it, and its cosignature of a checkpoint. */
export function witness(name) {
  const { publicKey, privateKey } = crypto.generateKeyPairSync("ed25519");
  const typed = Buffer.concat([Buffer.of(4), Buffer.from(publicKey.export({ format: "jwk" }).x, "base64url")]);
  const id = sha256(`${name}\n`, typed).subarray(0, 4);
  const cosign = (note) => {
    const time = Buffer.alloc(8);
    time.writeBigUInt64BE(BigInt(Math.ceil(Date.now() / 1000)));
    const signed = `cosignature/v1\ntime ${time.readBigUInt64BE()}\n${note.split("\n\n")[0]}\n`;
    const signature = Buffer.concat([id, time, crypto.sign(null, Buffer.from(signed), privateKey)]);
    return `${note}— ${name} ${signature.toString("base64")}\n`;
  };
  return { vkey: `${name}+${id.toString("hex")}+${typed.toString("base64")}`, cosign };
}

/** The public key of a fixture's signer. */
export function fixtureKey(name) {
  const der = Buffer.concat([Buffer.from("302e020100300506032b657004220420", "hex"), sha256(`fixture key ${name}`)]);
  return crypto.createPrivateKey({ key: der, format: "der", type: "pkcs8" }).export({ format: "jwk" }).x;
}
