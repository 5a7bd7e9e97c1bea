// Homes in folders of their own, and the command.
import { execFileSync } from "node:child_process";
import { generateKeyPairSync, sign } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { Home, Signer } from "handseal";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
export const COMMAND = process.env.XTASK_COMMAND ?? join(ROOT, "target/debug/handseal");

for (const name of Object.keys(process.env)) if (name.startsWith("HANDSEAL_")) delete process.env[name];

const scratch = mkdtempSync(join(tmpdir(), "handseal-node-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

/** A path where nothing is yet. */
export function fresh(name = "home") {
  return join(mkdtempSync(join(scratch, "test-")), name);
}

/** A new home with two agents. */
export async function team(options = {}) {
  const path = fresh();
  const home = await Home.init(path, { agents: ["researcher", "writer"], ...options });
  return { path, home, researcher: home.agent("researcher"), writer: home.agent("writer") };
}

/** What the command prints in the home at `path`. It must succeed. */
export function command(path, args, input) {
  return execFileSync(COMMAND, ["--home", path, ...args], { input, encoding: "utf8", stdio: "pipe" });
}

export function codes(verdict) {
  return verdict.reasons.map(({ code }) => code);
}

/** Changes `agents.messaging` in a home's config. */
export function configure(path, change) {
  const config = JSON.parse(readFileSync(`${path}/handseal.json`));
  change(config.agents.messaging);
  writeFileSync(`${path}/handseal.json`, JSON.stringify(config));
}

export async function ownerOf(home) {
  return (await home.ownersList())[0].publicKey;
}

/** A key service, whose `sign` a test can replace. */
export function keyService(options) {
  const { publicKey, privateKey } = generateKeyPairSync("ed25519");
  const service = { sign: async (bytes) => sign(null, bytes, privateKey) };
  const pem = publicKey.export({ type: "spki", format: "pem" });
  return Object.assign(service, { signer: new Signer(pem, (bytes) => service.sign(bytes), options) });
}

export async function until(holds) {
  for (const end = Date.now() + 60_000; !(await holds()); await setTimeout(20)) {
    if (Date.now() > end) throw new Error(`it never happened: ${holds}`);
  }
}

/** What a program prints, which has to end by itself. */
export function program(source, { flags = [], cwd } = {}) {
  const module = source.replaceAll('from "handseal"', `from "${import.meta.resolve("handseal")}"`);
  const file = fresh("program.mjs");
  writeFileSync(file, module);
  return execFileSync(process.execPath, [...flags, file], { cwd, encoding: "utf8", timeout: 60_000 });
}
