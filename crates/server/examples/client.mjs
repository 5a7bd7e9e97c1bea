// A gateway client with no dependencies, after docs/protocol.md. It answers each message with
// "Node read it.". Given TO and TEXT, it also sends that, prints the answer and exits.
//
//   node --experimental-websocket client.mjs URL KEY_FILE AGENT [TO TEXT]
//
// KEY_FILE lies in a home's secrets/agent-keys/, and the owners are those that this home pins.
// To stay short, it checks only messages from agents and replies to its own, and refuses other
// messages. It has no text rules and no boundary, so give none of this to a model as it is.
import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";

const [url, keyFile, agentId, to, text] = process.argv.slice(2);
const read = (file) => JSON.parse(fs.readFileSync(file, "utf8"));
const { privateKeyPem, deviceId: keyId } = read(keyFile);
const publicKey = crypto.createPublicKey(privateKeyPem).export({ format: "jwk" }).x;
const ownersFile = path.join(keyFile, "../../../policy/owners.json");
const owners = fs.existsSync(ownersFile) ? read(ownersFile).owners.map((it) => it.publicKey) : [];

const J = JSON.stringify;
const sha256 = (text) => crypto.createHash("sha256").update(text).digest();
const link = (...values) => sha256(J(values)).subarray(0, 16).toString("base64url");
const random = (bytes) => crypto.randomBytes(bytes).toString("base64url");
const hashOf = ({ message, extraSystemPrompt = null }) =>
  sha256(J({ message, extraSystemPrompt })).toString("hex");
const sign = (text) => crypto.sign(null, Buffer.from(text), privateKeyPem).toString("base64url");
const verifies = (x, text, signature) =>
  crypto.verify(
    null,
    Buffer.from(text),
    { key: { kty: "OKP", crv: "Ed25519", x }, format: "jwk" },
    Buffer.from(signature, "base64url"),
  );

const signedBytes = (e) =>
  `kolo-agent-msg-v1\n${J([
    e.version, e.alg, e.senderAgentId, e.senderSessionKey ?? null, e.recipientSessionKey,
    e.nonce, e.timestamp, e.payloadSha256, e.keyId,
  ])}`;

function signed(from, to, message, nonce) {
  const envelope = {
    version: 1,
    alg: "ed25519",
    senderAgentId: agentId,
    senderSessionKey: from,
    recipientSessionKey: to,
    nonce,
    timestamp: Date.now(),
    payloadSha256: hashOf({ message }),
    keyId,
  };
  envelope.signature = sign(signedBytes(envelope));
  return { method: "agent", params: { sessionKey: to, message, agentEnvelope: envelope } };
}

// Only a newer registry from a pinned owner counts, and a revocation is never forgotten.
let registry = { agents: [], signature: { signedAt: "" } };
const revoked = new Set();

function takeKeys({ agents, signature: seal, statements = [] }) {
  const text = ["kolo-agent-registry-v1", sha256(J(agents)).toString("hex"), seal.signedAt].join("\n");
  const isOwners = owners.includes(seal.publicKey) && verifies(seal.publicKey, text, seal.signature);
  if (isOwners && seal.signedAt > registry.signature.signedAt) registry = { agents, signature: seal };
  for (const { signature, ...said } of statements.filter((it) => it.type === "revoked")) {
    const holds = verifies(said.owner, `handseal-statement-v1\n${J(said)}`, signature);
    if (holds && owners.includes(said.owner)) revoked.add(said.publicKey);
  }
}

// The envelope, if its sender's key signed this very text for a session of this agent.
function check(request) {
  const e = request?.params?.agentEnvelope;
  const key = registry.agents.find((it) => it.agentId === e?.senderAgentId && it.keyId === e.keyId);
  const holds =
    key &&
    !revoked.has(key.publicKey) &&
    verifies(key.publicKey, signedBytes(e), e.signature) &&
    e.payloadSha256 === hashOf(request.params) &&
    e.senderSessionKey?.startsWith(`agent:${e.senderAgentId}:`) &&
    e.recipientSessionKey.startsWith(`agent:${agentId}:`);
  return holds ? e : undefined;
}

const socket = new WebSocket(url);
const waiting = new Map();
const opened = new Map();

function call(method, params) {
  const id = crypto.randomUUID();
  socket.send(J({ type: "req", id, method, params }));
  return new Promise((resolve) => waiting.set(id, resolve));
}

async function connect({ gateway, nonce }) {
  const [host, receive, steer] = [new URL(url).hostname, true, false];
  const signature = sign(`handseal-connect-v1\n${J([gateway, nonce, host, agentId, receive, steer])}`);
  const auth = { agentId, receive, steer, host, publicKey, signature };
  const hello = await call("connect", { minProtocol: 3, maxProtocol: 3, auth, keys: "" });
  if (!hello.ok) throw new Error(hello.error.message);
  if (to) await send(`agent:${agentId}:main`, `agent:${to}:main`);
  else console.log("ready");
}

async function send(from, to) {
  const idempotencyKey = crypto.randomUUID();
  const opening = link("handseal-opening-v1", idempotencyKey, from, to, hashOf({ message: text }));
  const { method, params } = signed(from, to, text, `hs1m-${opening}${random(12)}`);
  const answering = link("handseal-reply-v1", params.agentEnvelope.signature);
  opened.set(J([from, to]), answering);
  const response = await call(method, { ...params, idempotencyKey });
  const { status, runId, reasons, request } = response.ok ? response.payload : response.error.details;
  const e = check(request);
  const verified = e?.senderSessionKey === to && e.nonce === `hs1r-${answering}`;
  const answer = { status, runId, reasons, reply: request?.params.message ?? null, verified };
  process.stdout.write(`${J(answer)}\n`, () => process.exit(status === "ok" ? 0 : 1));
}

// This record ends with the process, so it cannot vouch for what was signed before the start.
const [started, taken] = [Date.now(), new Set()];

function run({ id, step, request }) {
  const e = check(request);
  const opens = { message: "hs1m-", spawn: "hs1t-" }[step];
  const isNew = e?.timestamp >= started && !taken.has(e.nonce.slice(0, 27));
  const verified = Boolean(isNew && opens && (e.nonce.startsWith(opens) || !e.nonce.startsWith("hs1")));
  if (!to) console.log(J({ step, sender: verified ? e.senderAgentId : null, verified, message: request?.params.message }));
  if (step === "reply" || step === "announce") return call("run.finish", { id });
  if (!verified) {
    const code = e && taken.has(e.nonce.slice(0, 27)) ? "replay" : "unsigned";
    return call("run.finish", { id, refused: [{ code, message: "this client could not verify it" }] });
  }

  taken.add(e.nonce.slice(0, 27));
  const answering = link("handseal-reply-v1", e.signature);
  const [reply, nonce] =
    step === "spawn"
      ? ["Sub-agent task completed.", `hs1a-${answering}${random(12)}`]
      : ["Node read it.", `hs1r-${answering}`];
  call("run.finish", { id, request: signed(e.recipientSessionKey, e.senderSessionKey, reply, nonce) });
}

// It signs the announce step of its own exchanges, and declines to sign an announce again.
function signOnRequest({ id, from, to, announces }) {
  const answering = announces.length ? undefined : opened.get(J([from, to]));
  const request = answering && signed(from, to, "Agent-to-agent announce step.", `hs1e-${answering}${random(12)}`);
  call("sign.answer", { id, request });
}

const events = { "connect.challenge": connect, keys: takeKeys, run, sibling: run, sign: signOnRequest };

socket.onmessage = ({ data }) => {
  const frame = JSON.parse(data);
  if (frame.type === "event") return events[frame.event]?.(frame.payload);
  if (frame.payload?.status === "accepted") return; // The reply follows, under the same id.
  waiting.get(frame.id)?.(frame);
  waiting.delete(frame.id);
};
socket.onerror = socket.onclose = ({ reason }) => {
  console.error(`the connection ended: ${reason ?? "it could not be opened"}`);
  process.exit(1);
};
