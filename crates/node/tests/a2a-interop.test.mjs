// Python and JavaScript agents call each other. The cases are in test_a2a_interop.py.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";

import { ROOT } from "./support.mjs";

test("Python and JavaScript agents work with each other over A2A", () => {
  const python = process.env.XTASK_PYTHON ?? join(ROOT, "target/venv/bin/python");
  const pytest = "-m pytest -q -o pythonpath=crates/python/tests crates/node/tests/test_a2a_interop.py";
  const { status, stdout, stderr, error } = spawnSync(python, pytest.split(" "), { cwd: ROOT, encoding: "utf8" });
  assert.equal(status, 0, error ?? stdout + stderr);
});
