// `generate` prints a key file. `verify KEY_FILE` checks the request on standard input.
import assert from "node:assert/strict";
import crypto from "node:crypto";
import fs from "node:fs";

const sha256 = (data) => crypto.createHash("sha256").update(data).digest("hex");
const keyId = (key) => sha256(Buffer.from(key.export({ format: "jwk" }).x, "base64url"));
const [command, keyFile] = process.argv.slice(2);

if (command === "generate") {
  const { publicKey, privateKey } = crypto.generateKeyPairSync("ed25519");
  const file = {
    version: 1,
    deviceId: keyId(publicKey),
    publicKeyPem: publicKey.export({ type: "spki", format: "pem" }),
    privateKeyPem: privateKey.export({ type: "pkcs8", format: "pem" }),
    createdAtMs: Date.now(),
  };
  console.log(JSON.stringify(file, null, 2));
} else {
  const file = JSON.parse(fs.readFileSync(keyFile, "utf8"));
  const publicKey = crypto.createPublicKey(file.publicKeyPem);
  assert(publicKey.equals(crypto.createPublicKey(crypto.createPrivateKey(file.privateKeyPem))));
  assert.equal(file.deviceId, keyId(publicKey));

  const { params } = JSON.parse(fs.readFileSync(0, "utf8"));
  const { message, extraSystemPrompt = null, agentEnvelope: envelope } = params;
  const signed = "version alg senderAgentId senderSessionKey recipientSessionKey nonce timestamp payloadSha256 keyId";
  const input = `kolo-agent-msg-v1\n${JSON.stringify(signed.split(" ").map((name) => envelope[name]))}`;
  const signature = Buffer.from(envelope.signature, "base64url");

  if (!crypto.verify(null, Buffer.from(input), publicKey, signature)) {
    console.error("bad signature");
    process.exitCode = 1;
  } else if (envelope.payloadSha256 !== sha256(JSON.stringify({ message, extraSystemPrompt }))) {
    console.error("other payload");
    process.exitCode = 1;
  } else {
    console.log("verified");
  }
}
