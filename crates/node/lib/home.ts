import { Agent } from "./agent.js";
import { Checks } from "./checks.js";
import { StoreError } from "./errors.js";
import { type LogOptions, type Pruned, type Report, paths, readReport, trusted } from "./evidence.js";
import { remote } from "./keys.js";
import { type Access, type LogRecord, type Query, readLogRecord, type StoredLine } from "./log.js";
import { native, settle } from "./native.js";
import type { Handoff, HandoffDetails, HandoffRecord, HandoffSummary } from "./records.js";
import { readRecord, reference } from "./records.js";
import { Session } from "./session.js";
import { type HomeOptions, type Places, open, setUp } from "./setup.js";
import type { Signer } from "./signer.js";
import { type Place, type When, encode, encodeDetail, noOthers, oneOrMore, pathOf } from "./text.js";
import type { Request, Verdict } from "./verdict.js";
import { Witnesses } from "./witnesses.js";

/** Between two waits, a signal is heeded and the process can end. */
const WAIT = 1000;

export interface InitOptions extends HomeOptions {
  /** These get keys, and may message each other. */
  agents?: string | Iterable<string>;
  /** The name by which partners know it. */
  org?: string;
  /** Another's public key, in place of an owner key of its own. */
  owner?: string;
}

export interface JoinOptions extends Places {
  /** The public key of the owner to trust. */
  owner: string;
  agent: string;
  path?: Place;
  /** A file of certificates to trust for the gateway. */
  ca?: Place;
  signer?: Signer | string;
}

/** A home that has asked to join. */
export interface Joining {
  /** What the owner approves. It is no secret. */
  code: string;
  /** The home, once it is admitted. After `timeout` milliseconds, it rejects with `StoreError`. */
  wait(options?: { timeout?: number; signal?: AbortSignal }): Promise<Home>;
}

type Body<T> = (session: Session) => T | Promise<T>;

/** A folder of config, keys and log. Any number of threads and processes may use it at once. */
export class Home extends Witnesses {
  #checks?: Checks;

  /** Opens the home at `path`, or else at `HANDSEAL_HOME` or `~/.handseal`. */
  static async open(path?: Place, options: HomeOptions = {}): Promise<Home> {
    return new Home(await open(await setUp(path, options)));
  }

  /** Makes a home. A folder that is a home already is refused. */
  static async init(path?: Place, { agents, org, owner, ...options }: InitOptions = {}): Promise<Home> {
    if (org !== undefined && owner !== undefined) {
      throw new TypeError("only the owner names an organisation: give org or owner");
    }
    return new Home(await open(await setUp(path, options), [oneOrMore(agents), owner, org]));
  }

  /**
   * Makes a home that trusts `owner` and follows a gateway, with a key for `agent`.
   *
   * The owner gives the result's `code` to `keysApprove`. Called again, it gives the same code.
   */
  static async join(gateway: string, options: JoinOptions): Promise<Joining> {
    const { owner, agent, path, ca, signer, ...places } = options;
    const setup = await setUp(path, { ...places, signers: signer ? { [agent]: signer } : {} });
    const ask = async (seconds?: number): Promise<[string, boolean]> => {
      const given = encode([setup[0], remote({ gateway, ca }), owner, agent, seconds]);
      return JSON.parse(await settle(() => native.join(given, setup[1])));
    };
    const [code] = await ask();
    return {
      code,
      async wait({ timeout = Infinity, signal, ...others } = {}) {
        noOthers(others);
        const end = performance.now() + timeout;
        do {
          signal?.throwIfAborted();
          const [, admitted] = await ask(Math.max(0, Math.min(WAIT, end - performance.now())) / 1000);
          if (admitted) return new Home(await open(setup));
        } while (performance.now() < end);
        throw new StoreError("the gateway has not heard that the owner approved the code", "unavailable");
      },
    };
  }

  /** The agent with this name, or in this session: `writer` or `agent:writer:review`. It reads no file. */
  agent(name: string): Agent {
    return new Agent(this, name);
  }

  /** Checks a request, as `Agent.sign` gave it or as JSON, and logs the decision. */
  check(request: Request | object | string | Uint8Array): Promise<Verdict> {
    return (this.#checks ??= new Checks(this.handle.native)).add(request);
  }

  /** Checks a record made in another home, and logs it unless it is here already. */
  async handoffRecord(token: string): Promise<HandoffRecord> {
    return readRecord(await this.handle.call("handoffRecord", { token }));
  }

  /** What `handseal handoff show --json` prints, and its records' `tokens`. */
  async handoffShow(handoff: Handoff): Promise<HandoffDetails> {
    const given = { handoff: reference(handoff) };
    const [text, tokens] = await this.handle.call<[string, string[]]>("handoffShow", given);
    return { ...JSON.parse(text), tokens };
  }

  /** Every handoff at a glance, oldest first. This reads the whole log. */
  async handoffList(): Promise<HandoffSummary[]> {
    return this.handle.call("handoffList");
  }

  /** Logs a session's start, runs `body`, which logs its numbered events, and logs its end. */
  session<T>(id: string, body: Body<T>): Promise<T>;
  session<T>(id: string, options: { agent?: string }, body: Body<T>): Promise<T>;
  async session<T>(id: string, ...rest: [Body<T>] | [{ agent?: string }, Body<T>]): Promise<T> {
    const [{ agent, ...others }, body] = rest.length === 1 ? [{ agent: undefined }, rest[0]] : rest;
    noOthers(others);
    if (typeof body !== "function") throw new TypeError("session takes a function that logs the events");
    return new Session(this.handle.native, id, agent).around(body);
  }

  /** Logs an event of no session, with `detail` as JSON. Gives its position in the log. */
  async event(action: string, detail?: unknown, options: { agent?: string } = {}): Promise<number> {
    const event = { ...options, action, detail: encodeDetail(detail) };
    return this.handle.call("event", event, { agent: options.agent });
  }

  /** Verifies the log. */
  async verify({ archive, ...options }: LogOptions = {}): Promise<Report> {
    return readReport(await this.handle.call("verify", { archives: paths(archive), given: trusted(options) }));
  }

  /** Signs a checkpoint of the log as it stands. */
  async checkpoint(): Promise<string> {
    return this.handle.call("checkpoint");
  }

  /** Writes the log for an auditor into a new or empty folder. Gives its checkpoint. */
  async export(folder: Place): Promise<string> {
    return this.handle.call("export", { folder: pathOf(folder) });
  }

  /** Moves the records before a time into the folder `archive`, or discards them. */
  async prune(before: When, options: { archive?: Place; discard?: boolean } = {}): Promise<Pruned> {
    const { archive, discard = false, ...others } = options;
    noOthers(others);
    return this.handle.call("prune", { before, archive: pathOf(archive), discard });
  }

  /** The text of a file that proves one handoff, and shows no other. */
  async prove(handoff: Handoff): Promise<string> {
    return this.handle.call("prove", { handoff: reference(handoff) });
  }

  /** The same for the record with this number, such as one message. */
  async proveRecord(seq: number): Promise<string> {
    return this.handle.call("proveRecord", { seq });
  }

  /** The records that match, oldest first. */
  async auditTail(given: Query | number = {}): Promise<LogRecord[]> {
    const { n: count, ...query } = typeof given === "number" ? { n: given } : given;
    const lines = await this.handle.call<StoredLine[]>("auditTail", { count, query });
    return lines.map(readLogRecord);
  }

  /** Whether `from` may message `to` or, given a `tool`, call that. */
  async rulesCheck(from: string, to: string, options: { tool?: string } = {}): Promise<Access> {
    return this.handle.call("rulesCheck", { ...options, from, to });
  }

  /** Refreshes the checkpoint, and ends connections and polls. A later call reopens the home. */
  async close(): Promise<void> {
    await this.handle.call("close");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
