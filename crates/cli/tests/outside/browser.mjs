// Opens a page in headless Chromium, evaluates standard input in it, and prints as JSON the value,
// the URLs requested and the errors logged.
//
//   node browser.mjs PAGE WIDTH [screen|dark|print|no-script|back] [OUT.png|OUT.pdf] < expression
//
// With `back`, it evaluates once, leaves the page, goes back to it, and evaluates again.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const [page, width, mode = "screen", out] = process.argv.slice(2);
const profile = mkdtempSync(join(tmpdir(), "handseal-browser-"));
const flags = [
  ...["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"],
  "--disable-back-forward-cache",
  ...["--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"],
  `--user-data-dir=${profile}`,
  ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
];
// The limit only turns a hang into a failure.
const stdio = ["ignore", "ignore", "ignore", "pipe", "pipe"];
const browser = spawn("chromium", flags, { stdio, timeout: 120_000 });
const closed = once(browser, "exit");

const [waiting, requests, errors] = [new Map(), [], []];
let [unread, calls, sessionId] = ["", 0, undefined];
browser.stdio[4].setEncoding("utf8").on("data", (chunk) => {
  const frames = (unread + chunk).split("\0");
  unread = frames.pop();
  for (const { id, method, params, result, error } of frames.map((frame) => JSON.parse(frame))) {
    if (error) throw new Error(error.message);
    if (method === "Network.requestWillBeSent") requests.push(params.request.url);
    if (method === "Log.entryAdded") errors.push(params.entry.text);
    if (method === "Runtime.exceptionThrown") errors.push(params.exceptionDetails.exception.description);
    waiting.get(id ?? method)?.(result);
  }
});
const next = (idOrEvent) => new Promise((resolve) => waiting.set(idOrEvent, resolve));
function call(method, params) {
  browser.stdio[3].write(`${JSON.stringify({ id: ++calls, method, params, sessionId })}\0`);
  return next(calls);
}

const { targetId } = await call("Target.createTarget", { url: "about:blank" });
({ sessionId } = await call("Target.attachToTarget", { targetId, flatten: true }));
for (const domain of ["Page", "Network", "Log", "Runtime"]) await call(`${domain}.enable`);
const screen = { width: Number(width), height: 800, deviceScaleFactor: 1, mobile: false };
await call("Emulation.setDeviceMetricsOverride", screen);
await call("Emulation.setScrollbarsHidden", { hidden: true });
await call("Emulation.setEmulatedMedia", {
  media: mode === "print" ? "print" : "screen",
  features: [{ name: "prefers-color-scheme", value: ["dark", "print"].includes(mode) ? "dark" : "light" }],
});
await call("Emulation.setScriptExecutionDisabled", { value: mode === "no-script" });
const load = (method, params) => Promise.all([next("Page.loadEventFired"), call(method, params)]);
await load("Page.navigate", { url: pathToFileURL(page).href });

const expression = readFileSync(0, "utf8");
if (mode === "back") {
  await call("Runtime.evaluate", { expression });
  const { entries } = await call("Page.getNavigationHistory");
  await load("Page.navigate", { url: "about:blank" });
  await load("Page.navigateToHistoryEntry", { entryId: entries.at(-1).id });
}
const { result, exceptionDetails } = await call("Runtime.evaluate", { expression, returnByValue: true });
if (exceptionDetails) errors.push(result.description);
if (out) {
  const { cssContentSize } = await call("Page.getLayoutMetrics");
  const whole = { clip: { ...cssContentSize, scale: 1 }, captureBeyondViewport: true };
  const { data } = await (out.endsWith(".pdf") ? call("Page.printToPDF") : call("Page.captureScreenshot", whole));
  writeFileSync(out, data, "base64");
}
console.log(JSON.stringify({ value: result.value, requests, errors }));

sessionId = undefined;
call("Browser.close");
await closed;
rmSync(profile, { recursive: true, force: true, maxRetries: 5 });
