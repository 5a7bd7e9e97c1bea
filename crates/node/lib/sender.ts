import { encodeDetail } from "./text.js";
import type { Reason } from "./verdict.js";

/** What became of a message or a task. A refusal and a time-out are answers too. */
export interface Answer {
  /** Whether the status is `ok` or `accepted`. */
  ok: boolean;
  status: "ok" | "accepted" | "rejected" | "timeout" | "error";
  /** The first reply, inside the untrusted-content boundary. */
  reply: string | null;
  /** Why it was rejected or failed, or what was flagged. */
  reasons: Reason[];
  /** Whether there is a reply, and its signature verified. */
  verified: boolean;
  /** Whether that signature shows that it answers this very message. */
  bound: boolean;
  /** Sending again with it fetches this answer or a later one, and starts no second run. */
  idempotencyKey: string;
  /** The id of the handoff, if one was asked for. */
  handoff: string | null;
  /** For a spawn, the sub-agent's session. */
  childSession: string | null;
}

/** A file of peer chat, with its content in base64. */
export type Attachment = Partial<Record<"type" | "mimeType" | "fileName" | "content", string>>;

interface Options {
  idempotencyKey?: string;
  /** Ends only the wait: the message may still arrive and run. */
  signal?: AbortSignal;
}

export interface SendOptions extends Options {
  /** Asks for one run, with no ping-pong or announce step. */
  once?: boolean;
  /** Makes it a task, and has both clients sign the steps of its handoff. */
  handoff?: boolean;
  /** Background text, signed with the message. */
  context?: string;
  /** How many milliseconds to wait for the reply: two minutes by default, 0 for not at all. */
  timeout?: number;
}

export interface SpawnOptions extends Options {
  /** A name by which the announce refers to the task. */
  label?: string;
  /** How many milliseconds the task may take. */
  timeout?: number;
}

/** @internal Makes a variant of `Kind` in the bindings' `call.rs`. */
export type Start = (call: object, signal?: AbortSignal) => Promise<unknown>;

/** The sending half of a `Client`. */
export class Sender {
  readonly #start: Start;

  /** @internal */
  constructor(start: Start) {
    this.#start = start;
  }

  /** Sends a message to an agent or a session, and waits for the reply. */
  async send(to: string, text: string, options: SendOptions = {}): Promise<Answer> {
    return this.#submit("send", options, { to, text });
  }

  /** Sends peer chat of up to 4,096 bytes, which gets no reply. */
  async sendSibling(to: string, text: string, options: Options & { attachments?: Attachment[] } = {}): Promise<Answer> {
    return this.#submit("sibling", options, { to, text });
  }

  /** Starts a sub-agent. Its result comes as a run. */
  async spawn(agent: string, task: string, options: SpawnOptions = {}): Promise<Answer> {
    return this.#submit("spawn", options, { agent, task });
  }

  /** Signs an event, with `detail` as JSON. Gives its position in the gateway's log. */
  async event(action: string, detail?: unknown): Promise<number> {
    return (await this.#start({ event: { action, detail: encodeDetail(detail) } })) as number;
  }

  async #submit(kind: string, given: Options & { timeout?: number }, members: object): Promise<Answer> {
    const { signal, ...options } = given;
    if (typeof options.timeout === "number") options.timeout /= 1000;
    const answer = (await this.#start({ [kind]: { ...options, ...members } }, signal)) as Answer;
    return { ...answer, ok: answer.status === "ok" || answer.status === "accepted" };
  }
}
