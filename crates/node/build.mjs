// Builds the addon into dist/, with Cargo's profile HANDSEAL_PROFILE or else `release`.
import { spawnSync } from "node:child_process";
import { copyFileSync, mkdirSync, rmSync } from "node:fs";

const profile = process.env.HANDSEAL_PROFILE || "release";
const build = "build --locked --package handseal-node --message-format json-render-diagnostics";
const cargo = spawnSync("cargo", [...build.split(" "), "--profile", profile], {
  cwd: new URL(".", import.meta.url),
  stdio: ["ignore", "pipe", "inherit"],
  encoding: "utf8",
  maxBuffer: Infinity,
});
if (cargo.status !== 0) {
  console.error(`Building handseal needs Rust and a C compiler: ${cargo.error ?? "cargo failed"}`);
  process.exit(1);
}
const messages = cargo.stdout.trim().split("\n").map((line) => JSON.parse(line));
const [library] = messages.findLast(({ target }) => target?.kind.includes("cdylib")).filenames;

// Anew, so that nothing stale is packed, and a running process keeps the addon that it has mapped.
const dist = new URL("dist/", import.meta.url);
rmSync(dist, { recursive: true, force: true });
mkdirSync(dist);
copyFileSync(library, new URL(`handseal.${process.platform}-${process.arch}.node`, dist));
