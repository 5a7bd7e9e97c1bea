// Hands what the reader gives to the worker, and draws its answers. The rules are all in Rust.
/* global startFilters */

/** More than any evidence has, so that a whole disk dropped by mistake is refused at once. */
const MAX_FILES = 20_000;

/**
 * @template {Element} T
 * @param {string} selector @param {new () => T} kind @param {ParentNode} within
 */
function find(selector, kind, within = document) {
  const found = within.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @param {string} selector @param {ParentNode} within */
const one = (selector, within = document) => find(selector, HTMLElement, within);

/** A new element. Strings go in as text.
 * @param {string} tag @param {string} className @param {...(string | Node)} children */
function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/** The verifier, which takes one call at a time and remembers the last verification. */
class Verifier {
  static #source = URL.createObjectURL(new Blob([one("#worker").textContent], { type: "text/javascript" }));
  #worker = new Worker(Verifier.#source);
  /** @type {{ resolve(result: unknown): void, reject(problem: Problem): void }[]} */
  #waiting = [];

  constructor() {
    this.#worker.onmessage = (/** @type {MessageEvent<Reply>} */ { data }) => {
      if ("progress" in data) showProgress(data.progress);
      else if ("problem" in data) this.#waiting.shift()?.reject(data.problem);
      else this.#waiting.shift()?.resolve(data.result);
    };
    this.#worker.onerror = ({ message }) => {
      const advice = "Use a current browser with WebAssembly switched on, or the command `handseal verify`.";
      restart();
      showProblem({ field: "evidence", message: `The verifier stopped (${message}), so nothing was verified. ${advice}` });
    };
    this.#worker.postMessage(one("#module").textContent);
  }

  /**
   * @template {keyof Calls} Name
   * @param {Name} name @param {Calls[Name]["given"]} given
   * @returns {Promise<Calls[Name]["result"]>}
   */
  call(name, given) {
    this.#worker.postMessage({ name, given });
    return new Promise((resolve, reject) => {
      this.#waiting.push({ resolve: (result) => resolve(/** @type {Calls[Name]["result"]} */ (result)), reject });
    });
  }

  /** Calls that are under way never end. */
  stop() {
    this.#worker.onmessage = this.#worker.onerror = null;
    this.#worker.terminate();
  }
}

const form = one("#given");
const result = one("#result");
const title = document.title;
/** The files of each field, by its id. @type {Map<string, Picked[]>} */
const picked = new Map();
/** @type {Verifier | undefined} */
let running;
let batches = 0;
/** The last file of which the reader asked who signed it. @type {Picked | undefined} */
let content;

const verifier = () => (running ??= new Verifier());

/** Stops any work and takes the result away, which must never stand under other input than its own. */
function restart() {
  running?.stop();
  running = content = undefined;
  result.replaceChildren();
  document.title = title;
  showWorking(false);
  for (const problem of form.querySelectorAll(".problem")) problem.replaceChildren();
  for (const invalid of form.querySelectorAll("[aria-invalid]")) invalid.removeAttribute("aria-invalid");
}

function clearResult() {
  if (form.ariaBusy === "true" || result.hasChildNodes() || form.querySelector(".problem:not(:empty)")) restart();
}

/** @param {boolean} isWorking */
function showWorking(isWorking) {
  form.ariaBusy = String(isWorking);
  one("#working").hidden = !isWorking;
  one("#progress").removeAttribute("value");
  one("#progress-text").textContent = "Starting…";
}

/** @param {Progress} progress */
function showProgress({ records, fraction, is_rereading }) {
  find("#progress", HTMLProgressElement).value = fraction;
  const count = records.toLocaleString("en");
  one("#progress-text").textContent = is_rereading ? `Reading again: ${count} records` : `${count} records checked`;
}

/** @param {Problem} problem */
function showProblem({ field, message }) {
  const place = one(`#${field}`);
  one(".problem", place).textContent = message;
  place.closest("details")?.setAttribute("open", "");
  const control = one("textarea, input:not([hidden]), button", place);
  if (!control.matches("button")) control.ariaInvalid = "true";
  control.focus();
  place.scrollIntoView({ block: "nearest" });
}

/** @param {number} bytes */
function size(bytes) {
  if (bytes < 1e3) return `${bytes} bytes`;
  return bytes < 1e6 ? `${Math.round(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/** Gives a field these files, and lists them.
 * @param {HTMLElement} field @param {Picked[]} files */
async function setFiles(field, files) {
  clearResult();
  picked.set(field.id, files);
  const parts = await verifier().call("parts", files);
  const items = parts.map(({ name, is_folder, members }) => {
    const own = new Set(members.map((at) => files[at]));
    const bytes = size([...own].reduce((sum, { file }) => sum + file.size, 0));
    const remove = Object.assign(make("button", "", "Remove"), { type: "button", ariaLabel: `Remove ${name}` });
    remove.onclick = () => {
      one("button", field).focus();
      setFiles(field, (picked.get(field.id) ?? []).filter((file) => !own.has(file)));
    };
    const about = is_folder ? `Folder of ${own.size} ${own.size === 1 ? "file" : "files"}, ${bytes}` : `File, ${bytes}`;
    return make("li", "", make("div", "", make("bdi", "", name), make("small", "", about)), remove);
  });
  one(".picked", field).replaceChildren(...items);
}

/** @param {HTMLElement} field @param {Omit<Picked, "batch">[]} files @param {boolean} isContext */
function take(field, files, isContext = false) {
  const batch = ++batches;
  const added = files.map((file) => ({ ...file, batch }));
  if (field.id === "content") {
    if (!isContext) content = added[0];
    if (!content) return;
    find("[data-opens=context-file]", HTMLButtonElement).disabled = false;
    answer(verifier().call("who_signed", { content, context: isContext ? added[0] : undefined }));
  } else if (files.length === 0 || files.length > MAX_FILES) {
    const cause = files.length ? `That folder has over ${MAX_FILES.toLocaleString("en")} files` : "That holds no files";
    showProblem({ field: field.id, message: `${cause}. Choose the folder or the file that you were sent.` });
  } else {
    setFiles(field, [...(picked.get(field.id) ?? []), ...added]);
  }
}

/** Adds the files in a dropped file or folder to `found`.
 * @param {FileSystemEntry} entry @param {Omit<Picked, "batch">[]} found */
async function walk(entry, found) {
  if (entry.isFile) {
    const file = await new Promise((...settle) => /** @type {FileSystemFileEntry} */ (entry).file(...settle));
    found.push({ file, path: entry.fullPath.replace(/^\//, "") });
    return;
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  while (found.length <= MAX_FILES) {
    /** @type {FileSystemEntry[]} */
    const entries = await new Promise((...settle) => reader.readEntries(...settle));
    if (entries.length === 0) return;
    for (const below of entries) await walk(below, found);
  }
}

/** The same in Chromium, which lists a folder for a `file:` page only through a handle.
 * @param {FileSystemHandle} handle @param {string} path @param {Omit<Picked, "batch">[]} found */
async function walkHandle(handle, path, found) {
  if (handle instanceof FileSystemFileHandle) found.push({ file: await handle.getFile(), path });
  if (!(handle instanceof FileSystemDirectoryHandle)) return;
  for await (const below of handle.values()) {
    if (found.length > MAX_FILES) return;
    await walkHandle(below, `${path}/${below.name}`, found);
  }
}

/** The field that takes files dropped on this element. Keys are taken only on their own fields.
 * @param {EventTarget | null} target */
function fieldAt(target) {
  const field = target instanceof Element && target.closest(".field:has([type=file])");
  if (field instanceof HTMLElement) return field;
  return one(target instanceof Node && result.contains(target) ? "#content" : "#evidence");
}

/** @param {HTMLElement} [field] */
function highlight(field) {
  for (const other of document.querySelectorAll(".field")) other.classList.toggle("over", other === field);
}

/** @param {Card} card */
function drawCard({ tone, title, badge, remarks, facts, line }) {
  const heading = make("h3", "", make("bdi", "", title), make("span", "badge", badge));
  const card = make("article", `card ${tone}`, heading, ...remarks.map((remark) => make("p", "", remark)));
  if (facts.length) card.append(make("dl", "", ...facts.flatMap(([name, value]) => [make("dt", "", name), make("dd", "", value)])));
  if (line !== null) card.append(make("details", "", make("summary", "", "The line as it is stored"), make("pre", "", line)));
  return card;
}

/** @param {Promise<Card[]>} cards */
function answer(cards) {
  const place = one("#answer");
  place.replaceChildren(make("p", "hint", "Looking…"));
  cards.then(
    (found) => place.replaceChildren(...found.map(drawCard)),
    (/** @type {Problem} */ { message }) => place.replaceChildren(make("p", "problem", message)),
  );
}

/** @param {string} name @param {string} type @param {string} text */
function save(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** @param {Calls["verify"]["result"]} report */
function showReport({ html, saved, json }) {
  // The report's templates have escaped all text, and the policy would stop anything that got in.
  const { content: report } = Object.assign(document.createElement("template"), { innerHTML: html });
  document.title = one("title", report).textContent;
  for (const head of report.querySelectorAll("meta, style, script")) head.remove();
  one("title", report).remove();
  one("header", report).after(find("#tools", HTMLTemplateElement).content.cloneNode(true));
  result.replaceChildren(report);
  startFilters();

  one("#look-up").onsubmit = (event) => {
    event.preventDefault();
    answer(verifier().call("look_up", find("#look-up-text", HTMLInputElement).value));
  };
  one("#save-report").onclick = () => save("report.html", "text/html", saved);
  one("#save-json").onclick = () => save("report.json", "application/json", json);
  one("#print").onclick = () => print();
  Object.assign(one("h1", result), { tabIndex: -1 }).focus({ preventScroll: true });
  scrollBy(0, result.getBoundingClientRect().top);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  clearResult();
  const fields = [...form.querySelectorAll(".field")].map(({ id }) => {
    const typed = /** @type {HTMLInputElement | null} */ (document.getElementById(`${id}-text`));
    return [id, { text: typed?.value.toWellFormed() ?? "", files: picked.get(id) ?? [] }];
  });
  showWorking(true);
  verifier()
    .call("verify", Object.fromEntries(fields))
    .finally(() => showWorking(false))
    .then(showReport, showProblem);
});
form.addEventListener("input", clearResult);
one("#stop").addEventListener("click", () => {
  restart();
  one("#verify").focus();
});

document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.opens) one(`#${target.dataset.opens}`).click();
});
document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || !target.files) return;
  const files = [...target.files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
  take(fieldAt(target), files, target.id === "context-file");
  // So that the same file can be chosen again.
  target.value = "";
});
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  highlight(fieldAt(event.target));
});
document.addEventListener("dragleave", () => highlight());
document.addEventListener("drop", async (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  highlight();
  const field = fieldAt(event.target);
  // The items are gone after the first `await`.
  const items = [...event.dataTransfer.items].map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? { entry, handle: item.getAsFileSystemHandle?.() } : { file: item.getAsFile() };
  });
  /** @type {Omit<Picked, "batch">[]} */
  const found = [];
  try {
    for (const { entry, handle, file } of items) {
      if (handle) await walkHandle(await handle, entry.name, found);
      else if (entry) await walk(entry, found);
      else if (file) found.push({ file, path: file.name });
    }
  } catch (cause) {
    const message = `The browser could not read the dropped folder (${cause}). Use “Choose a folder”.`;
    return showProblem({ field: "evidence", message });
  }
  take(field, found);
});
