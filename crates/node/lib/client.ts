import { AsyncLocalStorage } from "node:async_hooks";
import { setTimeout as sleep } from "node:timers/promises";

import { type HandsealError, failureText, typed } from "./errors.js";
import { type NativeHome, attempt, native, passWarningsOn, settle } from "./native.js";
import { type Attachment, Sender } from "./sender.js";
import { encode, exact } from "./text.js";

/** How long closing waits for the handlers that it has cancelled. */
const GRACE = 2000;
/** How soon a warning of a background thread is emitted. */
const WARNING_DELAY = 250;

/** One message for the agent to act on, which its own client has checked. */
export interface Run {
  /** The text for the model's user turn, marked as untrusted if an agent wrote it. */
  message: string;
  /** The text to add to the model's system context. */
  context: string | null;
  /** The agent that signed it. `null` for the operator, and for what nobody signed. */
  sender: string | null;
  /** Whether an agent's signature verified. */
  verified: boolean;
  /** The session that it runs in. */
  session: string;
  step: "message" | "reply" | "announce" | "spawn" | "sibling";
  /** For a spawned task, the parent's name for it. */
  label: string | null;
  /** The id of the handoff whose task this is. */
  handoff: string | null;
  /** Those of peer chat. They stand outside the boundary. */
  attachments: Attachment[];
  /** Is aborted when the reply is no longer wanted. */
  signal: AbortSignal;
  /** Sends from inside this run, wherever it is called. */
  client: Sender;
}

type Reply = string | null | undefined | void;

/** What it returns is the reply, and what it throws fails the run. */
export type Handler = (run: Run) => Reply | PromiseLike<Reply>;

interface NativeClient {
  start(id: number, call: string, scope?: object): void;
  finish(run: number, reply?: string, failure?: string): void;
  close(): void;
}

/** `Members` in `client.rs`. */
type Notice = [kind: string, id: number, json: string | null, scope: object | null, error: string | null];

type OpenClient = (home: NativeHome, given: string, listen: (...notice: Notice) => void) => Promise<NativeClient>;

interface Running {
  id: number;
  scope?: object;
  cancellation: AbortController;
  ended: Deferred;
}

const enclosing = new AsyncLocalStorage<Running>();

/**
 * An agent's connection to a gateway, which reconnects by itself. `Agent.connect` makes one.
 *
 * It keeps the process alive until it is closed. What a handler sends with it is sent from inside
 * that run.
 */
export class Client extends Sender {
  #native!: NativeClient;
  readonly #calls = new Map<number, Deferred>();
  readonly #runs = new Map<number, Running>();
  /** Gives the error that closed the client, if one did. */
  readonly #closed = new Deferred();
  #lastCall = 0;
  #handler?: (running: Running, run: Run) => ReturnType<Handler>;
  #serving?: Promise<unknown>;

  private constructor() {
    super(async (call, signal) => {
      const scope = this.#enclosing()?.scope;
      // A reply's further turns need the agent to be reachable, even if `serve` was not awaited.
      await this.#serving;
      return this.#start(call, scope, signal);
    });
  }

  /** @internal */
  static async connect(home: NativeHome, session: string, gateway: object): Promise<Client> {
    const { openClient } = native as unknown as { openClient: OpenClient };
    const [client, given] = [new Client(), encode([session, gateway])];
    client.#native = await settle(() => openClient(home, given, (...notice) => client.#hear(notice)));
    const warning = setInterval(passWarningsOn, WARNING_DELAY).unref();
    void client.#closed.promise.then(() => clearInterval(warning));
    try {
      await client.#start({ connect: {} });
    } catch (error) {
      await client.close();
      throw error;
    }
    return client;
  }

  /** Has `handler` called for each run. Resolves as soon as the agent is reachable. */
  async serve(handler: Handler): Promise<void> {
    if (typeof handler !== "function") throw new TypeError(`a handler is a function, not ${typeof handler}`);
    if (this.#handler) throw new TypeError("this client has a handler already");
    const inContext = AsyncLocalStorage.snapshot();
    this.#handler = (running, run) => inContext(() => enclosing.run(running, handler, run));
    const started = this.#start({ serve: {} });
    this.#serving = started.catch(() => (this.#handler = undefined));
    await started;
  }

  /** Resolves when the client is closed. Rejects if that is because the gateway keeps refusing its key. */
  async wait(): Promise<void> {
    const error = await this.#closed.promise;
    if (error) throw error as HandsealError;
  }

  /** Disconnects. It cancels the runs, and gives their handlers two seconds to end. */
  async close(): Promise<void> {
    this.#native.close();
    await this.#closed.promise;
    const others = [...this.#runs.values()].filter((running) => running !== this.#enclosing());
    const patience = new AbortController();
    const ended = Promise.all(others.map((running) => running.ended.promise));
    await Promise.race([ended, sleep(GRACE, undefined, { signal: patience.signal })]);
    patience.abort();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Work that outlives its run has left it, and another client was never in it. */
  #enclosing(): Running | undefined {
    const running = enclosing.getStore();
    return running && this.#runs.get(running.id) === running ? running : undefined;
  }

  async #start(call: object, scope?: object, signal?: AbortSignal): Promise<unknown> {
    signal?.throwIfAborted();
    const [id, text, done] = [(this.#lastCall = (this.#lastCall + 1) >>> 0), encode(call), new Deferred()];
    const abort = (): void => done.reject(signal?.reason);
    attempt(() => this.#native.start(id, text, scope));
    this.#calls.set(id, done);
    signal?.addEventListener("abort", abort);
    try {
      return await done.promise;
    } finally {
      this.#calls.delete(id);
      signal?.removeEventListener("abort", abort);
      passWarningsOn();
    }
  }

  #hear([kind, id, json, scope, message]: Notice): void {
    const members: unknown = JSON.parse(json ?? "null");
    const error = message && typed({ code: "GenericFailure", message });
    if (kind === "run") void this.#do(id, members as Run, scope ?? undefined);
    else if (kind === "cancelled") this.#runs.get(id)?.cancellation.abort();
    else if (kind === "closed") this.#closed.resolve(error);
    else if (error) this.#calls.get(id)?.reject(error);
    else this.#calls.get(id)?.resolve(members);
  }

  async #do(id: number, members: Run, scope?: object): Promise<void> {
    const running = { id, scope, cancellation: new AbortController(), ended: new Deferred() };
    const { signal } = running.cancellation;
    const client = new Sender((call, signal) => this.#start(call, scope, signal));
    this.#runs.set(id, running);
    try {
      const reply = (await this.#handler?.(running, { ...members, signal, client })) ?? "";
      if (typeof reply !== "string") throw new TypeError(`a handler returns a string or nothing, not ${typeof reply}`);
      this.#native.finish(id, exact(reply));
    } catch (error) {
      this.#native.finish(id, undefined, failureText(error));
      const detail = error instanceof Error ? error.stack : failureText(error);
      if (!signal.aborted) process.emitWarning(`a run in ${members.session} failed`, { type: "HandsealWarning", detail });
    } finally {
      this.#runs.delete(id);
      running.ended.resolve(undefined);
    }
  }
}

/** `Promise.withResolvers`, which Node 20 lacks. */
class Deferred {
  resolve!: (value: unknown) => void;
  reject!: (error: unknown) => void;
  readonly promise = new Promise((resolve, reject) => Object.assign(this, { resolve, reject }));
}
