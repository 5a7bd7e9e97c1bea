// Homes in folders of their own, and the command.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { Home } from "handseal";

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
