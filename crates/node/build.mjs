// Builds the addon into dist/, with Cargo's profile HANDSEAL_PROFILE or else `release`.
// A release has built every platform's already, and names their folder in HANDSEAL_ADDONS.
import { spawnSync } from "node:child_process";
import { copyFileSync, cpSync, mkdirSync, rmSync } from "node:fs";

const addons = process.env.HANDSEAL_ADDONS;
const library = addons ? undefined : build(process.env.HANDSEAL_PROFILE || "release");

// Anew, so that nothing stale is packed, and a running process keeps the addon that it has mapped.
const dist = new URL("dist/", import.meta.url);
rmSync(dist, { recursive: true, force: true });
mkdirSync(dist);
if (addons) cpSync(addons, dist, { recursive: true });
else copyFileSync(library, new URL(`handseal.${process.platform}-${process.arch}.node`, dist));

function build(profile) {
  const args = "build --locked --package handseal-node --message-format json-render-diagnostics";
  const cargo = spawnSync("cargo", [...args.split(" "), "--profile", profile], {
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
  return messages.findLast(({ target }) => target?.kind.includes("cdylib")).filenames[0];
}
