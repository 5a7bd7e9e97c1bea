// Agents in three languages, each in a joined home, and what the gateway's log proves of their work.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { Home } from "handseal";

import { COMMAND, ROOT, command, configure, fresh, ownerOf } from "./support.mjs";

const PYTHON = process.env.XTASK_PYTHON ?? "python3";
const TEAM = join(ROOT, "crates/node/tests/team");

/** Starts a program in a home, and gives the first that it prints. It ends with the test. */
async function start(t, home, program, ...args) {
  const env = { ...process.env, HANDSEAL_HOME: home };
  const child = spawn(program, args, { env, stdio: ["ignore", "pipe", args[0] === "serve" ? "ignore" : "inherit"] });
  const exited = once(child, "close");
  const stop = () => (child.kill(), exited);
  t.after(stop);
  const failed = exited.then(([status]) => assert.fail(`${program} ${args} exited with ${status}`));
  return { stop, printed: String(await Promise.race([once(child.stdout, "data"), failed])) };
}

/** Inside the checkout, where `handseal` is the package at its root. */
function compile(source) {
  const folder = join(ROOT, "target/node-team");
  const options = ["--strict", "--skipLibCheck", "--module", "node20", "--types", "node", "--rootDir", TEAM];
  execFileSync("npx", ["tsc", join(TEAM, `${source}.mts`), ...options, "--outDir", folder], { cwd: ROOT, stdio: "inherit" });
  return join(folder, `${source}.mjs`);
}

test("a Python, a TypeScript and a shell agent finish a task, and the gateway's log alone proves it", async (t) => {
  const machines = dirname(fresh());
  const path = (name) => join(machines, name);
  const home = await Home.init(path("owner"));
  const owner = await ownerOf(home);
  const logKey = await (await Home.init(path("gateway"), { owner })).keysPublicLog();
  configure(path("gateway"), (messaging) => {
    messaging.rules = [
      { from: "planner", to: "researcher" },
      { from: "researcher", to: "writer" },
      { from: "writer", to: "files", tools: ["read_*"] },
    ];
  });
  const server = await start(t, path("gateway"), COMMAND, "serve", "--listen", "127.0.0.1:0");
  const [gateway] = server.printed.match(/ws:\S+/);
  await home.keysAddLog({ public: logKey, gateway });
  for (const agent of ["files", "writer", "researcher", "planner"]) {
    const joining = await Home.join(gateway, { owner, agent, path: path(agent) });
    await home.keysApprove(joining.code, { gateway });
    await (await joining.wait()).close();
  }

  const shell = ["sh", join(TEAM, "writer.sh"), COMMAND, path("files")];
  const agents = [
    await start(t, path("writer"), COMMAND, "agent", "writer", "--", ...shell),
    await start(t, path("researcher"), process.execPath, compile("researcher")),
  ];
  const answer = JSON.parse((await start(t, path("planner"), PYTHON, join(TEAM, "planner.py"))).printed);
  assert.equal(answer.status, "ok");
  assert.match(answer.reply, /In short: Sales rose by 12%\./);
  for (const { stop } of [...agents, server]) await stop();

  // The auditor has the export and the owner's public key, and no home is left.
  const [audit, page, payload] = [fresh("audit"), fresh("report.html"), fresh("payload")];
  command(path("gateway"), ["export", audit]);
  await home.close();
  rmSync(machines, { recursive: true });
  const audited = (...args) => command(fresh(), [...args, "--owner", owner, audit]);
  const report = JSON.parse(audited("verify", "--json"));
  const { messages, handoffs, events, evidence } = report;
  assert.deepEqual([messages.messages_valid, handoffs.handoffs_valid, handoffs.handoffs_open, events.valid], [4, 3, 0, 2]);
  assert.deepEqual([evidence.chain_key, evidence.records_beyond_checkpoint], [false, 0]);
  writeFileSync(payload, '{"path":"notes.md"}');
  assert.match(audited("verify", "--payload", payload), /request of handoff \S+, by writer to files, agreed by both/);

  audited("report", "--out", page);
  const html = readFileSync(page, "utf8");
  const plain = (part) => part.replace(/<[^>]*>/g, " ").replace(/\s+/g, " ").trim();
  const cards = html.match(/<section id="handoffs">.*?<\/section>/s)[0].match(/<article.*?<\/article>/gs).map(plain);
  const card = (from, to) => cards.find((text) => text.includes(`${from} → ${to} Result confirmed`));
  const [task, subTask, call] = [card("planner", "researcher"), card("researcher", "writer"), card("writer", "files")];
  assert(task.startsWith(answer.handoff));
  assert(subTask.includes(`Part of ${answer.handoff}`));
  assert(call.includes(`Calls the tool read_file Part of ${subTask.split(" ")[0]}`));
  for (const shown of ["This log passes every check", "planner signed plan.made", "researcher signed task.taken"]) {
    assert(plain(html).includes(shown), shown);
  }
});
