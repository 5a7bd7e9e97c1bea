// Drives verify.html in Debian's Chromium and Firefox, as a reader would.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, relative } from "node:path";
import { pathToFileURL } from "node:url";

const puppeteer = createRequire(import.meta.url)("puppeteer-core");
const PAGE = pathToFileURL(process.env.XTASK_PAGE).href;
const onPath = (program) => execFileSync("sh", ["-c", `command -v ${program}`], { encoding: "utf8" }).trim();

/** Each starts a browser that can look up no name, so that it asks nothing of its maker. */
export const BROWSERS = {
  chromium: (scheme = "light") =>
    puppeteer.launch({
      executablePath: onPath("chromium"),
      args: [
        ...["--disable-gpu", "--disable-quic", "--disable-component-update"],
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        `--blink-settings=preferredColorScheme=${scheme === "dark" ? 0 : 1}`,
        ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
      ],
    }),
  firefox: (scheme = "light") =>
    puppeteer.launch({
      browser: "firefox",
      executablePath: onPath("firefox-esr"),
      extraPrefsFirefox: {
        "network.dns.disabled": true,
        "network.captive-portal-service.enabled": false,
        "network.connectivity-service.enabled": false,
        "layout.css.prefers-color-scheme.content-override": scheme === "dark" ? 0 : 1,
      },
    }),
};

/** One tab with the page in it. */
export class Reader {
  requests = [];
  errors = [];

  static async open(browser) {
    const reader = Object.assign(new Reader(), { tab: await browser.newPage(), isFirefox: /firefox/i.test(await browser.version()) });
    reader.tab.setDefaultTimeout(180_000);
    reader.tab.on("request", (request) => reader.requests.push(request.url()));
    reader.tab.on("pageerror", (error) => reader.errors.push(error.message));
    reader.tab.on("console", (line) => line.type() === "error" && reader.errors.push(line.text()));
    return reader;
  }

  async start(width = 1100) {
    await this.tab.setViewport({ width, height: 800 });
    await this.tab.goto(PAGE);
    await this.tab.evaluate(() => {
      globalThis.addEventListener("securitypolicyviolation", (event) => console.error(`blocked: ${event.blockedURI}`));
      // Keeps what a button would have saved.
      const create = URL.createObjectURL;
      URL.createObjectURL = (blob) => create((globalThis.saved = blob));
      globalThis.HTMLAnchorElement.prototype.click = () => {};
    });
  }

  /** The page has logged no error, and has asked for nothing outside itself. */
  assertQuiet() {
    assert.deepEqual(this.errors.splice(0), []);
    assert.deepEqual(this.requests.splice(0).filter((url) => url !== PAGE && !/^(blob|data):/.test(url)), []);
  }

  async choose(input, ...paths) {
    await (await this.tab.$(`#${input}`)).uploadFile(...paths);
  }

  /** Firefox's driver cannot pick a folder, so there the input gets its files with the paths that a pick gives. */
  async chooseFolder(input, folder) {
    if (!this.isFirefox) return this.choose(input, folder);
    const files = readdirSync(folder, { recursive: true }).map((name) => join(folder, name)).filter((it) => statSync(it).isFile());
    const spare = await this.tab.evaluateHandle("Object.assign(document.createElement('input'), { type: 'file', multiple: true })");
    await spare.uploadFile(...files);
    const pick = (target, spare, paths) => {
      const value = [...spare.files].map((file, at) => Object.defineProperty(file, "webkitRelativePath", { value: paths[at] }));
      Object.defineProperty(target, "files", { value, configurable: true }).dispatchEvent(new Event("change", { bubbles: true }));
    };
    await this.tab.$eval(`#${input}`, pick, spare, files.map((file) => relative(dirname(folder), file)));
  }

  /** Drags real files and folders onto an element, which only Chromium's driver can. */
  async drag(selector, files) {
    const { x, y } = await (await this.tab.$(selector)).clickablePoint();
    const session = await this.tab.createCDPSession();
    for (const type of ["dragEnter", "dragOver", "drop"]) {
      await session.send("Input.dispatchDragEvent", { type, x, y, data: { items: [], files, dragOperationsMask: 1 } });
    }
    await this.tab.waitForSelector("#evidence .picked li, #evidence .problem:not(:empty)");
  }

  /** Adds a folder or a file to a field, and waits until it is listed. */
  async add(field, path) {
    const listed = await this.tab.$(`#${field} .picked li`);
    await (statSync(path).isDirectory() ? this.chooseFolder(`${field}-folder`, path) : this.choose(`${field}-files`, path));
    const isNew = (id, old) => ![null, old].includes(globalThis.document.querySelector(`#${id} .picked li`));
    await this.tab.waitForFunction(isNew, { polling: "mutation" }, field, listed);
  }

  /** Drops files, given as names and texts, on an element. */
  drop(selector, files) {
    const drop = (target, files) => {
      const dataTransfer = new globalThis.DataTransfer();
      for (const [name, text] of Object.entries(files)) dataTransfer.items.add(new File([text], name));
      target.dispatchEvent(new globalThis.DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    };
    return this.tab.$eval(selector, drop, files);
  }

  paste(field, text) {
    const paste = (input, value) => Object.assign(input, { value }).dispatchEvent(new Event("input", { bubbles: true }));
    return this.tab.$eval(`#${field}-text`, paste, text);
  }

  press(selector) {
    return this.tab.$eval(selector, (button) => button.click());
  }

  texts(selector) {
    return this.tab.$$eval(selector, (all) => all.map((one) => one.textContent));
  }

  async verify() {
    await this.press("#verify");
    return this.outcome();
  }

  /** A problem, or the verdict's tone, its headline and the JSON that can be saved. */
  async outcome() {
    await this.tab.waitForSelector("#result .verdict, #given .problem:not(:empty)");
    const [problem] = await this.texts("#given .problem:not(:empty)");
    if (problem) return { problem };
    await this.press("#save-json");
    return this.tab.$eval("#result .verdict", async (verdict) => ({
      tone: verdict.classList[1],
      headline: verdict.querySelector("h1").textContent,
      json: await globalThis.saved.text(),
    }));
  }

  async lookUp(typed) {
    await this.paste("look-up", typed);
    await this.press("#look-up button");
    return this.cards();
  }

  async whoSigned(path, input = "content-file") {
    await this.tab.$eval("#answer", (answer) => answer.replaceChildren());
    await this.choose(input, path);
    return this.cards();
  }

  async cards() {
    await this.tab.waitForSelector("#answer .card, #answer .problem");
    const read = (card) => ({
      tone: card.classList[1],
      title: card.querySelector("bdi")?.textContent,
      badge: card.querySelector(".badge")?.textContent,
      text: card.textContent,
    });
    return Promise.all((await this.tab.$$("#answer > *")).map((card) => card.evaluate(read)));
  }

  /** How far the page is wider than its window. */
  overflow() {
    return this.tab.$eval("html", (html) => html.scrollWidth - html.clientWidth);
  }
}
