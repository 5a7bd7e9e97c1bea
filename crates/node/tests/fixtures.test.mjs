// All of `fixtures/messages`, through Node, Python and the command. It needs `faketime`, and a Python
// that has the package.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { COMMAND, ROOT, codes, fresh } from "./support.mjs";

const PYTHON = process.env.XTASK_PYTHON ?? "python3";
const NOW = 1_790_000_000_000;

const fixture = (path) => join(ROOT, "fixtures/messages", path);
const [inbound, signing] = ["inbound.json", "signing.json"].map((it) => JSON.parse(readFileSync(fixture(it))));

/** A signing vector as a request, under warn, since some break the payload rules. */
function signed({ name, method, input, expect: { envelope: agentEnvelope } }) {
  const { message, extraSystemPrompt, recipientSessionKey: sessionKey, to, text, attachments } = input;
  const params = { message, extraSystemPrompt, sessionKey, to, text, attachments, agentEnvelope };
  const config = { agents: { messaging: { signing: { mode: "warn" } } } };
  return { name, config, requests: [{ method, params }] };
}

const cases = [...inbound, ...signing.map(signed)];

/** Each case in a home of its own. */
function setUp() {
  return cases.map(({ home, config, requests }) => {
    const path = fresh();
    cpSync(fixture(home ? `homes/${home}` : "home"), path, { recursive: true });
    writeFileSync(join(path, "handseal.json"), JSON.stringify(config));
    return { path, requests };
  });
}

/** What a program prints while the clock stands at the fixtures' time. */
function atNow(args, input) {
  const time = new Date(NOW).toISOString().slice(0, 19).replace("T", " ");
  const env = { ...process.env, TZ: "UTC", NO_FAKE_STAT: "1" };
  const options = { input, env, encoding: "utf8", maxBuffer: Infinity };
  const { stdout, stderr, error } = spawnSync("faketime", ["--exclude-monotonic", "-f", time, ...args], options);
  assert(stdout, `${args[0]}: ${error ?? stderr}`);
  return stdout;
}

function byProgram(interpreter, script) {
  return JSON.parse(atNow([interpreter, join(ROOT, "crates/node/tests", script)], JSON.stringify(setUp())));
}

function byCommand({ path, requests }) {
  const lines = requests.map((request) => JSON.stringify(request)).join("\n");
  return atNow([COMMAND, "--home", path, "check", "--json"], lines).trim().split("\n").map((line) => {
    const { extraSystemPrompt: context, sessionKey: session, attachments = [], ...rest } = JSON.parse(line);
    const recipient = session?.split(":")[1] ?? null;
    return { ...rest, ok: rest.decision !== "reject", context, session, recipient, attachments };
  });
}

test("Node, Python and the command give the same verdicts, which are the expected ones", () => {
  assert(inbound.every(({ now }) => now === NOW));
  const [node, python] = [byProgram(process.execPath, "verdicts.mjs"), byProgram(PYTHON, "verdicts.py")];
  const command = setUp().flatMap(byCommand);
  const asked = cases.flatMap(({ name, requests, expect }) => requests.map((_, at) => [name, expect?.[at]]));
  assert.equal(node.length, asked.length);

  for (const [at, [name, expect]] of asked.entries()) {
    // As text, so that the order of an attachment's keys counts.
    const [ours, ...theirs] = [node, python, command].map(({ [at]: verdict }) => {
      return { name, ...verdict, attachments: JSON.stringify(verdict.attachments) };
    });
    assert.deepEqual(theirs, [ours, ours]);
    if (!expect) {
      assert(ours.verified || codes(ours).includes("stale"), `${name}: ${codes(ours)}`);
    } else if (expect.decision === "pass" && ours.decision !== "pass") {
      // Only the operator's unsigned requests pass, and neither package checks as the operator.
      assert(codes(ours).includes("unsigned"), name);
    } else {
      const { decision, verified, sender, wrapped, audit } = ours;
      const found = { decision, verified, sender, wrapped, audit, reasons: new Set(codes(ours)) };
      assert.deepEqual({ name, ...found }, { name, ...expect, reasons: new Set(expect.reasons) });
    }
  }
});
