// Checks the requests of a file, a number of them at a time. Prints the seconds that it took.
import { readFileSync } from "node:fs";

import { Home } from "handseal";

const start = performance.now();
const requests = readFileSync(process.argv[2], "utf8").trimEnd().split("\n").values();
const home = await Home.open();

async function check() {
  for (const request of requests) {
    const verdict = await home.check(request);
    if (verdict.audit !== "ok") throw new Error(`got ${JSON.stringify(verdict)}`);
  }
}

await Promise.all(Array.from({ length: Number(process.argv[3]) }, check));
await home.close();
console.log((performance.now() - start) / 1000);
