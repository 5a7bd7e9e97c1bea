// verify.html against the command, in Chromium and Firefox: `cargo xtask browser`.
import assert from "node:assert/strict";
import crypto from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { createServer } from "node:http";
import { homedir } from "node:os";
import { join } from "node:path";
import { after, afterEach, before, describe, test } from "node:test";
import { gzipSync } from "node:zlib";

import { BROWSERS, Reader } from "./browsers.mjs";
import * as evidence from "./evidence.mjs";

const { LOG, MARKUP, STORED, fixtureKey, forge, lines, path, read, relink, reseal, write } = evidence;
const PHONE = 320;
const TONES = { 0: "ok", 1: "fail", 2: "warn" };

const owner = evidence.keeper();
after(() => fs.rmSync(evidence.site, { recursive: true }));
const honest = read("export", LOG).trimEnd().split("\n");
const recordOf = (text) => honest.findIndex((line) => line.includes(text));
const [MESSAGE, REQUEST, ACK] = ["agent.message.verify", "handoff.request", "handoff.ack"].map(recordOf);
const backdate = (all) => all.with(ACK, all[ACK].replace(/"time":"\d{4}/, '"time":"2001'));
const utf16 = (text) => Buffer.from(`\ufeff${text.replaceAll("\n", "\r\n")}`, "utf16le");
const [alice, bob] = ["alice.example", "bob.example"].map(evidence.witness);
const origin = read("export/checkpoint").split("\n")[0];
const partners = (file) => join(STORED, "4/partners", file);
const acme = { owners: [fixtureKey("acme owner")], partners: [`globex=${fixtureKey("globex owner")}`] };
const cosigned = { evidence: [forge("cosigned", "checkpoint", alice.cosign)], witnesses: [alice.vkey] };
const edited = forge("edited", LOG, lines(backdate));
const readdressed = reseal("readdressed", honest.map((line) => line.replaceAll("agent:writer:main", "agent:editor:main")));
const rewritten = reseal("rewritten", honest.toSpliced(MESSAGE + 1, 1));
const [FIRST, SECOND, LIVE] = ["first", "second", "chain"].map((part) => join(STORED, "5/pruned", part));
const [CARRIED, LATER] = [".carried", ".later"].map((kind) => fs.readdirSync(SECOND).find((file) => file.endsWith(kind)));
const CUT = JSON.parse(fs.readFileSync(join(SECOND, CARRIED.replace("carried", "jsonl")), "utf8").split("\n")[0]).seq;
const parts = (...folders) => ({ evidence: folders, owners: [fixtureKey("owner")] });
const folderOf = (name, files) => {
  fs.mkdirSync(path(name));
  for (const [file, text] of Object.entries(files)) write(join(name, file), text);
  return path(name);
};

/** By name: the command's exit status, what it is given, and something that it must say. */
const CASES = {
  "an export": [0, { evidence: [path("export")] }],
  "a proof": [0, { evidence: [path("notes.proof")] }],
  "a proof saved as UTF-16": [0, { evidence: [write("utf16.proof", utf16(read("notes.proof")))] }],
  "kept checkpoints": [0, { evidence: [path("export")], checkpoints: [path("early.checkpoint"), write("utf16", utf16(read("kept.checkpoint")))] }],
  "what is new since a checkpoint": [0, { evidence: [readdressed], since: [join(readdressed, "checkpoint")] }, '"old":true'],
  "a stray file in the export": [0, { evidence: [folderOf("stray", { [LOG]: read("export", LOG), checkpoint: read("export/checkpoint"), "copy.jsonl": "x", [`._${LOG}`]: "x" })] }, "copy.jsonl is no part"],
  "a partner's key": [0, { evidence: [partners("export")], ...acme }],
  "a later bundle": [0, { evidence: [partners("export")], bundles: [partners("globex.bundle")], ...acme }],
  "both sides' proofs": [0, { evidence: [partners("acme.proof"), partners("globex.proof")], ...acme }],
  "the proof of one record": [0, { evidence: [path("message.proof")] }],
  "archives with their log, in any order": [0, parts(LIVE, FIRST, SECOND), "3 parts"],
  "a missing archive": [1, parts(FIRST, LIVE), "archive_missing"],
  "a record taken out of those carried over": [1, parts(forge("uncarried", CARRIED, lines((all) => all.toSpliced(1, 1)), SECOND))],
  "an archive without its carried file": [1, parts(forge("headless", CARRIED, () => undefined, SECOND), LIVE)],
  "an archive without its later file": [1, parts(FIRST, forge("endless", LATER, () => undefined, SECOND))],
  "a changed proof of one record": [1, { evidence: [write("other.proof", read("message.proof").replace(/(\\"time\\":\\")\d{4}/, "$12001"))] }, "checkpoint_mismatch"],
  "a witness and an origin": [0, { ...cosigned, origin }, '"origin_checked":true'],
  "one witness of two": [0, { ...cosigned, witnesses: [alice.vkey, bob.vkey], quorum: "1", origin }],
  "a witness that did not cosign": [1, { ...cosigned, witnesses: [alice.vkey, bob.vkey] }, "witness_missing"],
  "another origin": [1, { ...cosigned, origin: "handseal/0" }, "origin_mismatch"],
  "a wrong partner's key": [1, { evidence: [partners("export")], ...acme, partners: [`globex=${owner}`] }],
  "a wrong owner's key": [1, { evidence: [path("export")], owners: acme.owners }, "untrusted_owner"],
  "a changed date": [1, { evidence: [edited] }, "chain_broken"],
  "a changed date with the links repaired": [1, { evidence: [forge("relinked", LOG, lines((all) => relink(backdate(all))))] }, "checkpoint_mismatch"],
  "a removed record": [1, { evidence: [forge("removed", LOG, lines((all) => all.toSpliced(ACK, 1)))] }, "chain_broken"],
  "swapped records": [1, { evidence: [forge("swapped", LOG, lines((all) => all.with(ACK, all[REQUEST]).with(REQUEST, all[ACK])))] }, "chain_broken"],
  "a log cut short": [1, { evidence: [forge("cut", LOG, (text) => text.slice(0, -100))] }, "log_truncated"],
  "an added record": [2, { evidence: [forge("added", LOG, lines((all) => relink([...all, all[MESSAGE]])))] }, "beyond_checkpoint"],
  "no checkpoint": [1, { evidence: [forge("unsealed", "checkpoint", () => undefined)] }, "checkpoint_missing"],
  "a message that the keeper readdressed": [1, { evidence: [readdressed] }, "signature"],
  "a log that the keeper rewrote": [1, { evidence: [rewritten], checkpoints: [path("early.checkpoint")] }, "checkpoint_mismatch"],
  "a changed proof": [1, { evidence: [write("changed.proof", read("notes.proof").replace(/(\\"time\\":\\")\d{4}/, "$12001"))] }, "checkpoint_mismatch"],
  "CRLF in the log": [3, { evidence: [forge("crlf", LOG, (text) => text.replaceAll("\n", "\r\n"))] }, "CRLF"],
  "a renamed file": [3, { evidence: [folderOf("renamed", { "log.jsonl": read("export", LOG), checkpoint: read("export/checkpoint") })] }, "renamed"],
  "another folder": [3, { evidence: [folderOf("photos", { "cat.jpg": "x" })] }, "neither a folder"],
  "a proof cut short": [3, { evidence: [write("cut.proof", read("notes.proof").slice(0, 900))] }, "as an attachment"],
  "a packed export": [3, { evidence: [write("export.tgz", gzipSync(read("export", LOG)))] }, "Unpack it"],
  "one file of a log": [3, { evidence: [path("export", LOG)] }, "the whole folder"],
  "a checkpoint for evidence": [3, { evidence: [path("kept.checkpoint")] }, "holds no records"],
  "a bundle for evidence": [3, { evidence: [partners("globex.bundle")] }, "bundle of keys"],
  "a key for evidence": [3, { evidence: [write("owner.txt", owner)] }, "a public key"],
  "a report for evidence": [3, { evidence: [write("r.html", "<!doctype html>\n")] }, "nobody has signed"],
  "a proof with an export": [3, { evidence: [path("export"), path("notes.proof")] }, "does not go with"],
};

const answers = new Map();

/** What `handseal verify --json` makes of a case. */
function command(given) {
  const { evidence: paths, owners = [owner], quorum, origin, ...lists } = given;
  const flags = { checkpoints: "checkpoint", since: "new-since", partners: "partner", bundles: "bundle", witnesses: "witness" };
  const options = [
    ...owners.map((key) => `--owner=${key}`),
    ...Object.entries(lists).flatMap(([list, all]) => all.map((value) => `--${flags[list]}=${value}`)),
    ...Object.entries({ quorum, origin }).flatMap(([flag, value]) => (value ? [`--${flag}=${value}`] : [])),
  ];
  if (!answers.has(given)) answers.set(given, evidence.run(["verify", "--json", ...options, ...paths]));
  return answers.get(given);
}

async function fill(reader, given, width) {
  const { evidence: paths, checkpoints = [], since = [], bundles = [], ...typed } = { owners: [owner], ...given };
  await reader.start(width);
  for (const [field, files] of Object.entries({ evidence: paths, checkpoints, since, bundles })) {
    for (const file of files) await reader.add(field, file);
  }
  for (const [field, text] of Object.entries(typed)) await reader.paste(field, [text].flat().join("\n"));
}

async function verified(reader, given, width) {
  await fill(reader, given, width);
  return reader.verify();
}

async function assertAgrees(reader, given) {
  const [shown, { status, stdout, stderr }] = [await verified(reader, given), command(given)];
  if (status === 3) {
    const cause = (said) => /nothing was verified: (.*?)\.?\n?$/.exec(said)?.[1] ?? assert.fail(said);
    assert.equal(cause(shown.problem), cause(stderr));
  } else {
    assert.equal(shown.problem, undefined);
    assert.deepEqual(JSON.parse(shown.json), JSON.parse(stdout));
    assert.equal(shown.tone, TONES[status]);
  }
}

const summary = (cards) => cards.map(({ tone, title, badge }) => `${tone} | ${title} | ${badge}`);
const STORED_CASES = evidence.stored();
let long;

test("the file has the hash beside it, and no folder of this machine in it", () => {
  const page = fs.readFileSync(process.env.XTASK_PAGE, "utf8");
  const hash = crypto.createHash("sha256").update(page).digest("hex");
  assert.equal(fs.readFileSync(`${process.env.XTASK_PAGE}.sha256`, "utf8"), `${hash}  verify.html\n`);
  const all = page + atob(/id="module">([^<]+)/.exec(page)[1]);
  assert(all.includes("crates/ring-"));
  for (const folder of [join(STORED, "../../"), `${homedir()}/.`, "registry/src"]) assert(!all.includes(folder), folder);
});

describe("verify.html", { concurrency: true }, () => Object.entries(BROWSERS).forEach(inBrowser));

function inBrowser([name, launch]) {
  describe(name, { concurrency: false }, () => {
    let browser, reader;
    before(async () => (reader = await Reader.open((browser = await launch()))));
    after(() => browser.close());
    afterEach(() => reader.assertQuiet());

    for (const [what, [status, given, said = ""]] of Object.entries(CASES)) {
      test(`gives the command's verdict on ${what}`, async () => {
        const ran = command(given);
        assert.equal(ran.status, status, ran.stdout + ran.stderr);
        assert((ran.stdout + ran.stderr).includes(said), ran.stdout + ran.stderr);
        await assertAgrees(reader, given);
      });
    }

    test("gives the command's verdict on every stored log and proof", async () => {
      for (const { given } of STORED_CASES) await assertAgrees(reader, given);
      const failing = STORED_CASES.filter(({ given }) => !JSON.parse(command(given).stdout).integrity.valid);
      assert(STORED_CASES.length >= 20);
      assert.deepEqual(failing.map(({ name }) => name), []);
    });

    test("takes dropped files, and keys and checkpoints as they are pasted", async () => {
      await reader.start();
      await reader.drop("#setup h1", { [LOG]: read("export", LOG) });
      await reader.drop(".zone", { checkpoint: read("export/checkpoint") });
      await reader.drop("#owners-text", { "key.txt": `\ufeff ${owner}=\r\n\r\n` });
      await reader.paste("checkpoints", `\ufeff\n ${read("early.checkpoint")}\n${read("kept.checkpoint")}  `);
      const { tone, json } = await reader.verify();
      assert.deepEqual([tone, JSON.parse(json).evidence.checkpoints.length], ["ok", 3]);
    });

    if (name === "chromium") {
      test("takes several folders that are dragged in", async () => {
        await fill(reader, parts());
        await reader.drag(".zone", [FIRST, SECOND, LIVE]);
        assert.deepEqual(await reader.texts("#evidence .problem, #evidence bdi"), ["chain", "first", "second", ""]);
        assert.equal((await reader.verify()).tone, "ok");
      });
    }

    test("takes a kept checkpoint beside the evidence for no log", async () => {
      const folder = folderOf(`beside-${name}`, { checkpoint: read("kept.checkpoint") });
      fs.cpSync(path("export"), join(folder, "export"), { recursive: true });
      assert.equal((await verified(reader, { evidence: [folder] })).tone, "ok");
      await fill(reader, { evidence: [] });
      await reader.drop(".zone", { proof: read("notes.proof"), checkpoint: read("kept.checkpoint") });
      assert.match((await reader.verify()).problem, /^checkpoint cannot be read.*holds no records/);
    });

    test("trusts no key that came with the evidence", async () => {
      await reader.start();
      await reader.drop(".zone", { [LOG]: read("export", LOG), checkpoint: read("export/checkpoint"), "owner.txt": owner });
      assert.match((await reader.verify()).problem, /^Give the owner's public key/);
    });

    test("names what is wrong with an entry, under its own field, and never repeats a secret", async () => {
      await reader.start();
      assert.match((await reader.verify()).problem, /^Choose the folder/);
      await fill(reader, { evidence: [path("export")] });
      const secret = JSON.parse(read("home/secrets/log-key.json")).privateKeyPem;
      for (const [field, text, cause] of [
        ["owners", owner.slice(1), /it has 42 characters/],
        ["owners", secret, /a secret key/],
        ["owners", "ab".repeat(32), /a key's id/],
        ["owners", `acme=${owner}`, /a partner's key/],
        ["checkpoints", read("kept.checkpoint").replaceAll("\n", " "), /not a checkpoint/],
        ["since", read("early.checkpoint") + read("kept.checkpoint"), /one checkpoint/],
        ["partners", owner, /NAME=KEY/],
        ["witnesses", owner, /witness/],
        ["quorum", "2", /the quorum is 2/],
        ["bundles", "{}", /bundle/],
      ]) {
        await reader.paste(field, text);
        const { problem } = await reader.verify();
        assert.match(problem, cause);
        assert(!problem.includes(secret.split("\n")[1]));
        assert.equal(await reader.tab.evaluate("document.activeElement.id"), `${field}-text`);
        await reader.paste(field, field === "owners" ? owner : "");
      }
      await reader.add("checkpoints", write("empty", ""));
      assert.equal((await reader.verify()).problem, "empty cannot be used: it is empty.");
    });

    test("takes the result away when its input changes, and names a wrong key", async () => {
      await verified(reader, { evidence: [path("export")] });
      await reader.paste("owners", acme.owners[0]);
      assert.deepEqual(await reader.texts("#result"), [""]);
      assert.equal((await reader.verify()).tone, "fail");
      assert.match((await reader.texts(".verdict"))[0], /a key that you gave is the wrong one/);
      await reader.press("#evidence .picked button");
      assert.deepEqual(await reader.texts("#result"), [""]);
    });

    test("saves a report that says that it is unsigned", async () => {
      await verified(reader, { evidence: [path("export")] });
      await reader.press("#save-report");
      assert.match(await reader.tab.evaluate("saved.text()"), /passes every check.*To work it out yourself/s);
      assert.doesNotMatch((await reader.texts("#result"))[0], /To work it out yourself/);
    });

    test("refuses at once what is too large", async () => {
      const folder = folderOf(`huge-${name}`, { [LOG]: "", checkpoint: "" });
      fs.truncateSync(join(folder, LOG), 2 ** 31 + 1);
      assert.match((await verified(reader, { evidence: [folder] })).problem, /up to 2 GiB/);
      assert.match((await verified(reader, { evidence: [join(folder, LOG)] })).problem, /limit of 100 MiB/);
    });

    test("looks up records and handoffs, and says who signed a file", async () => {
      await verified(reader, { ...cosigned, origin });
      const ids = await reader.tab.$$eval("[id]", (all) => all.map(({ id }) => id));
      assert.deepEqual(ids, [...new Set(ids)], "a link in the report would lead to the form");
      const [message] = await reader.lookUp(` ${MESSAGE} `);
      assert.deepEqual(summary([message]), [`ok | Record ${MESSAGE} | Signed by researcher`]);
      assert(message.text.includes(honest[MESSAGE]) && message.text.includes("as witnesses say"));
      assert.match(summary(await reader.lookUp(`${MESSAGE + 1}`))[0], /^warn/);
      assert.deepEqual(summary(await reader.lookUp("0")), ["doubt | Record 0 | Unchanged, and signed by no agent"]);
      assert.deepEqual(summary(await reader.lookUp("notes")), ["doubt | notes | Not found"]);
      assert.deepEqual(summary(await reader.lookUp("notes-1")), [
        "ok | Handoff notes-1 | Every step is genuine",
        ...["researcher", "writer", "writer"].map((by, step) => `ok | Record ${REQUEST + step} | Signed by ${by}`),
      ]);

      const [task] = await reader.whoSigned(path("task.txt"));
      const printed = evidence.handseal(`verify --owner=${owner} export --payload task.txt`).match(/record \d+, .*/g);
      assert.deepEqual([task.badge, printed.length], ["Signed", 2]);
      for (const line of printed) assert(task.text.includes(line), line);
      assert.match((await reader.whoSigned(write("bare.txt", read("task.txt").trim())))[0].text, /final newline/);
      assert.equal((await reader.whoSigned(path("message.txt")))[0].badge, "No signature found");
      assert.match((await reader.whoSigned(path("context.txt"), "context-file"))[0].text, /by researcher to agent:writer:main, delivered/);

      await verified(reader, CASES["the proof of one record"][1]);
      assert.deepEqual(summary(await reader.lookUp(`${MESSAGE}`)), summary([message]));
    });

    test("finds archives in one folder, looks into each, and says what was pruned", async () => {
      await verified(reader, parts(join(LIVE, "..")));
      assert.deepEqual(await reader.texts("#evidence .picked bdi"), ["pruned/chain", "pruned/first", "pruned/second"]);
      for (const record of [0, CUT - 1, CUT]) assert((await reader.lookUp(`${record}`))[0].text.includes(`"seq":${record},`));
      await verified(reader, parts(SECOND));
      assert((await reader.lookUp("0"))[0].text.includes('"seq":0,'));
      assert.match((await reader.lookUp("absent"))[0].text, new RegExp(`before number ${CUT} were pruned.*This archive ends`));
    });

    test("shows nothing as sound that the evidence does not cover", async () => {
      for (const what of ["a changed date", "a changed date with the links repaired", "a wrong owner's key", "a changed proof", "a witness that did not cosign"]) {
        await verified(reader, CASES[what][1]);
        const cards = [...(await reader.lookUp("notes-1")), ...(await reader.lookUp(`${ACK}`))];
        assert.deepEqual(new Set(cards.map(({ tone }) => tone)), new Set(["fail"]), what);
        assert.notEqual((await reader.whoSigned(path("task.txt")))[0].tone, "ok", what);
      }
      await verified(reader, CASES["an added record"][1]);
      assert.deepEqual(summary(await reader.lookUp(`${honest.length}`)), [`fail | Record ${honest.length} | Nothing vouches for it`]);
      await verified(reader, { evidence: [readdressed] });
      assert.deepEqual(summary(await reader.lookUp(`${MESSAGE}`)), [`fail | Record ${MESSAGE} | Cannot be relied on`]);
    });

    test("says where a partner's key is only the keeper's word", async () => {
      for (const [given, tone] of [[acme, "ok"], [{ owners: acme.owners }, "warn"]]) {
        await verified(reader, { evidence: [partners("acme.proof")], ...given });
        assert.equal((await reader.lookUp("job"))[0].tone, tone);
        assert.equal((await reader.texts(".verdict"))[0].includes("only the keeper's word"), tone === "warn");
      }
    });

    test("does not show a line that was changed after it was verified", async () => {
      fs.cpSync(path("export"), path(`later-${name}`), { recursive: true });
      await verified(reader, { evidence: [path(`later-${name}`)] });
      fs.copyFileSync(join(edited, LOG), path(`later-${name}`, LOG));
      assert.deepEqual(summary(await reader.lookUp(`${ACK}`)), [`fail | Record ${ACK} | Cannot be read again`]);
    });

    test("keeps a stranger's strings text, and fits a phone", async () => {
      const hostile = `${MARKUP.replaceAll("/", "")}${"W".repeat(100)}`;
      fs.cpSync(path("export"), path(name, hostile), { recursive: true });
      await fill(reader, { evidence: [path(name, hostile)] }, PHONE);
      await reader.press("#more summary");
      await reader.verify();
      await reader.lookUp("draft-2");
      await reader.tab.$$eval("#answer details", (all) => all.forEach((one) => (one.open = true)));
      for (const place of ["#evidence .picked", "#handoffs q", "#answer pre"]) {
        const text = (await reader.texts(place)).join();
        assert(text.includes("<script>alert(1)<") && !text.includes("\u202e"), text);
      }
      assert.deepEqual([await reader.texts("img, #result script"), await reader.overflow()], [[], 0]);
    });

    test("works by keyboard alone", async () => {
      await reader.start();
      const { keyboard } = reader.tab;
      const tabTo = async (selector) => {
        for (let presses = 0; presses < 30; presses++) {
          await keyboard.press("Tab");
          if (await reader.tab.evaluate(`document.activeElement.matches('${selector}')`)) return;
        }
        assert.fail(`no way to ${selector}`);
      };
      // No test can work the system's own dialog, so this stops where that would open.
      await reader.tab.$eval("#evidence-folder", (input) => {
        input.onclick = (event) => (event.preventDefault(), (globalThis.asked = true));
      });
      await tabTo("[data-opens=evidence-folder]");
      await keyboard.press("Enter");
      assert.equal(await reader.tab.evaluate("asked"), true);
      await reader.add("evidence", path("export"));
      await tabTo("#owners-text");
      await keyboard.type(owner);
      await tabTo("#verify");
      await keyboard.press("Enter");
      assert.equal((await reader.outcome()).tone, "ok");
      assert.equal(await reader.tab.evaluate("document.activeElement.textContent"), "This log passes every check");
      await tabTo("#look-up-text");
      await keyboard.type("notes-1\n");
      assert.equal((await reader.cards())[0].title, "Handoff notes-1");
      await tabTo("#search");
      await keyboard.type("draft-2");
      assert.deepEqual(await reader.texts("#handoffs .row:not(.out) h3 > bdi"), ["draft-2"]);
    });

    test("lets no script in and no request out, from the page or a worker", async (t) => {
      let requests = 0;
      const server = createServer((_, response) => response.end(String(++requests))).listen(0, "127.0.0.1");
      t.after(() => server.close());
      await once(server, "listening");
      await reader.start();
      const tried = await reader.tab.evaluate(async (url) => {
        const { document, Image, Worker } = globalThis;
        document.body.append(Object.assign(document.createElement("script"), { textContent: "document.title = 'ran'" }));
        const fetching = `fetch("${url}", { mode: "no-cors" }).then(() => postMessage("sent"), () => postMessage("stopped"))`;
        const worker = new Worker(URL.createObjectURL(new Blob([fetching], { type: "text/javascript" })));
        return Promise.all([
          document.title,
          fetch(url, { mode: "no-cors" }).then(() => "sent", () => "stopped"),
          new Promise((resolve) => (worker.onmessage = ({ data }) => resolve(data))),
          new Promise((resolve) => Object.assign(new Image(), { onerror: () => resolve("no image"), src: url })),
        ]);
      }, `http://127.0.0.1:${server.address().port}/`);
      assert.deepEqual([...tried, requests], ["handseal verifier", "stopped", "stopped", "no image", 0]);
      await reader.start();
      reader.errors.length = reader.requests.length = 0;
    });

    test("stays responsive on 100,000 records, and can be stopped", async (t) => {
      await fill(reader, { evidence: [(long ??= evidence.long(100_000))] });
      const isUnderWay = () => globalThis.document.querySelector("#progress").value > 0;
      await reader.press("#verify");
      await reader.tab.waitForFunction(isUnderWay, { polling: 100 });
      await reader.press("#stop");
      assert.equal(await reader.tab.$eval("#working", (bar) => bar.hidden), true);

      // A page whose own thread did the work could not draw the steps in between.
      await reader.tab.$eval("#progress", (bar) => {
        globalThis.drawn = [];
        setInterval(() => globalThis.drawn.push([performance.now(), bar.value]), 50);
      });
      const began = performance.now();
      const { tone, json } = await reader.verify();
      const [seconds, drawn] = [(performance.now() - began) / 1000, await reader.tab.evaluate("drawn")];
      assert.deepEqual([tone, JSON.parse(json).integrity.records], ["ok", 100_000]);
      assert(new Set(drawn.map(([, fraction]) => Math.floor(fraction * 10))).size >= 9);
      assert.deepEqual(summary(await reader.lookUp("99,999")), ["ok | Record 99999 | Signed by researcher"]);
      const pause = Math.max(...drawn.slice(1).map(([time], at) => time - drawn[at][0] - 50));
      t.diagnostic(`${seconds.toFixed(1)} s; the page paused for at most ${Math.round(pause)} ms`);
    });
  });
}
