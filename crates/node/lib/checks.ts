import { availableParallelism } from "node:os";

import { type NativeHome, settle } from "./native.js";
import { type Printed, type Verdict, readVerdict } from "./verdict.js";

/** One for each core's signatures, and one that waits for the disk meanwhile. */
const BATCHES = Math.min(availableParallelism(), 16) + 1;
/** Bounds one turn of the event loop. */
const MAX_BATCH = 256;
/** U+D800 in the bytes that UTF-8 forbids, which the check rejects as it does any such. */
const LONE_SURROGATE = Uint8Array.of(0xed, 0xa0, 0x80);

interface Check {
  request: string | Uint8Array;
  resolve: (verdict: Verdict) => void;
  reject: (error: unknown) => void;
}

/** Gathers the checks in flight into batches, which take a thread each and share syncs. */
export class Checks {
  readonly #home: NativeHome;
  readonly #waiting: Check[] = [];
  #unanswered = 0;
  #batches = 0;

  constructor(home: NativeHome) {
    this.#home = home;
  }

  add(request: unknown): Promise<Verdict> {
    return new Promise((resolve, reject) => {
      const isFirst = this.#waiting.push({ request: wire(request), resolve, reject }) === 1;
      this.#unanswered++;
      // Later, so that the checks of one turn go together.
      if (isFirst) void Promise.resolve().then(() => this.#start());
    });
  }

  #start(): void {
    while (this.#batches < BATCHES && this.#waiting.length > 0) {
      const size = Math.min(MAX_BATCH, Math.ceil(this.#unanswered / BATCHES));
      void this.#run(this.#waiting.splice(0, size));
    }
  }

  async #run(batch: Check[]): Promise<void> {
    this.#batches++;
    try {
      const requests = batch.map(({ request }) => request);
      const text = await settle(() => this.#home.check(requests)).finally(() => {
        // Before the verdicts are read, so that Rust has work meanwhile.
        this.#batches--;
        this.#start();
      });
      const verdicts = JSON.parse(text) as Printed[];
      batch.forEach(({ resolve }, at) => resolve(readVerdict(verdicts[at])));
    } catch (error) {
      for (const { reject } of batch) reject(error);
    }
    this.#unanswered -= batch.length;
  }
}

function wire(request: unknown): string | Uint8Array {
  if (request instanceof Uint8Array) return new Uint8Array(request);
  if (typeof request !== "string") return JSON.stringify(request) ?? "";
  return request.isWellFormed() ? request : LONE_SURROGATE;
}
