// Runs the verifier off the page's thread, and reads the reader's files for it.
/* global FileReaderSync, wasm_bindgen */

/** The files that the verifier may ask for, by the numbers that stand for them in its JSON.
 * @type {File[]} */
const files = [];

/** @param {Reply} reply */
const send = (reply) => postMessage(reply);

// `src/host.rs` imports these.
Object.assign(globalThis, {
  host: {
    /** @param {number} file @param {number} at @param {Uint8Array} into */
    read(file, at, into) {
      const piece = new FileReaderSync().readAsArrayBuffer(files[file].slice(at, at + into.length));
      into.set(new Uint8Array(piece));
      return piece.byteLength;
    },
    /** @param {string} json */
    progress: (json) => send({ progress: JSON.parse(json) }),
    now: Date.now,
  },
});

/** @param {string} _name @param {unknown} value */
function numbered(_name, value) {
  return value instanceof File ? { id: files.push(value) - 1, size: value.size } : value;
}

// The first message is the module in base64, and each later one a call.
addEventListener("message", (/** @type {MessageEvent<string | Call>} */ { data }) => {
  if (typeof data === "string") {
    const text = atob(data);
    wasm_bindgen.initSync({ module: new Uint8Array(text.length).map((_, at) => text.charCodeAt(at)) });
  } else {
    send(JSON.parse(wasm_bindgen.call(JSON.stringify(data, numbered))));
  }
});
