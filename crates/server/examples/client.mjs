// A gateway client with no dependencies, after docs/protocol.md. It answers each message with
// "Node read it.". Given TO and TEXT, it also sends that, prints the answer and exits.
//
//   node --experimental-websocket client.mjs URL KEY_FILE AGENT [TO TEXT]
import crypto from "node:crypto";
import fs from "node:fs";

const [url, keyFile, agentId, to, text] = process.argv.slice(2);
const { privateKeyPem, deviceId: keyId } = JSON.parse(fs.readFileSync(keyFile, "utf8"));
const publicKey = crypto.createPublicKey(privateKeyPem).export({ format: "jwk" }).x;

const J = JSON.stringify;
const sign = (domain, values) =>
  crypto.sign(null, Buffer.from(`${domain}\n${J(values)}`), privateKeyPem).toString("base64url");

function signed(from, to, message) {
  const payload = J({ message, extraSystemPrompt: null });
  const envelope = {
    version: 1,
    alg: "ed25519",
    senderAgentId: agentId,
    senderSessionKey: from,
    recipientSessionKey: to,
    nonce: crypto.randomBytes(18).toString("base64url"),
    timestamp: Date.now(),
    payloadSha256: crypto.createHash("sha256").update(payload).digest("hex"),
    keyId,
  };
  envelope.signature = sign("kolo-agent-msg-v1", Object.values(envelope));
  return { method: "agent", params: { sessionKey: to, message, agentEnvelope: envelope } };
}

const socket = new WebSocket(url);
const waiting = new Map();

function call(method, params) {
  const id = crypto.randomUUID();
  socket.send(J({ type: "req", id, method, params }));
  return new Promise((resolve) => waiting.set(id, resolve));
}

async function connect({ gateway, nonce }) {
  const [host, receive, steer] = [new URL(url).hostname, true, false];
  const signature = sign("handseal-connect-v1", [gateway, nonce, host, agentId, receive, steer]);
  const auth = { agentId, receive, steer, host, publicKey, signature };
  const hello = await call("connect", { minProtocol: 3, maxProtocol: 3, auth });
  if (!hello.ok) throw new Error(hello.error.message);
  if (!to) return console.log("ready");

  const { method, params } = signed(`agent:${agentId}:main`, `agent:${to}:main`, text);
  const response = await call(method, { ...params, idempotencyKey: crypto.randomUUID() });
  const answer = response.ok ? response.payload : response.error.details;
  process.stdout.write(`${J(answer)}\n`, () => process.exit(answer.status === "ok" ? 0 : 1));
}

function run({ id, step, sessionKey, replyTo, sender, verified, message }) {
  if (!to) console.log(J({ step, sender, verified, message }));
  const reply = { message: "Node read it.", spawn: "Sub-agent task completed." }[step];
  call("run.finish", { id, request: reply && replyTo ? signed(sessionKey, replyTo, reply) : undefined });
}

// To keep this short, it declines to sign an announce that had to wait.
function signOnRequest({ id, from, to, announces }) {
  const request = announces.length ? undefined : signed(from, to, "Agent-to-agent announce step.");
  call("sign.answer", { id, request });
}

const events = { "connect.challenge": connect, run, sibling: run, sign: signOnRequest };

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
