// It needs `faketime`.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

import { Home, verify } from "handseal";

import { COMMAND, fresh, ownerOf } from "./support.mjs";

test("an archive verifies with the log and with an export", async () => {
  const [path, archive, live] = [fresh(), fresh("archive"), fresh("live")];
  for (const args of [["init", "--agents", "writer"], ["checkpoint"]]) {
    execFileSync("faketime", ["10 days ago", COMMAND, "--home", path, ...args]);
  }
  const home = await Home.open(path);
  await assert.rejects(home.prune("2d"), /either/);
  const { records, start } = await home.prune(new Date(Date.now() - 2 * 86_400_000), { archive });
  assert.deepEqual([records, start], [3, 3]);
  await home.export(live);
  const owner = await ownerOf(home);
  const reports = [await home.verify(), await home.verify({ archive }), await verify(live, { owner, archive: [archive] })];
  assert.deepEqual(
    reports.map((report) => [report.ok, report.evidence.start]),
    [[true, 3], [true, 0], [true, 0]],
  );
});
