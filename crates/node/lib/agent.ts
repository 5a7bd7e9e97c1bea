import { Client } from "./client.js";
import { failureText } from "./errors.js";
import type { Home } from "./home.js";
import { remote } from "./keys.js";
import { attempt, native } from "./native.js";
import { type Handoff, type HandoffRecord, type Payload, type Signed } from "./records.js";
import { content, readRecord, reference } from "./records.js";
import { type Place, type When, exact, noOthers } from "./text.js";
import type { Request } from "./verdict.js";

/** What a request may say besides its task. */
export interface Terms {
  /** Only with an id of your own is a retry no new request. */
  id?: string;
  parent?: Handoff;
  deadline?: When;
  /** How often the task may be handed on. */
  hops?: number;
}

/** A task in hand. `output` and `result` are set when the work has ended, even if it threw. */
export interface Work {
  ack: HandoffRecord;
  output?: Payload;
  result?: HandoffRecord;
}

/**
 * An agent of a home, speaking in one of its sessions. `Home.agent` makes one.
 *
 * A handoff step can be repeated: the same content gives the first record again, and other content
 * is `Refused`.
 */
export class Agent {
  readonly home: Home;
  /** Its name, as far as the form of the one given tells. `identify` asks the home. */
  readonly name: string;
  /** @internal The name or the session key that it was made with. */
  readonly given: string;
  readonly #quoting: string[];
  readonly #gateway?: object;

  /** @internal */
  constructor(home: Home, given: string, quoting: string[] = [], gateway?: object) {
    this.home = home;
    this.name = attempt(() => native.agentName(exact(given)));
    this.given = given;
    this.#quoting = quoting;
    this.#gateway = gateway;
  }

  /** Its name and its session key. Rejects, as every call would, if the home does not know it. */
  async identify(): Promise<{ name: string; session: string }> {
    const [name, session] = await this.home.handle.call<string[]>("identify", { agent: this.given });
    return { name, session };
  }

  /** Signs a message for an agent or a session. Refuses what the receiver would reject. */
  async sign(draft: { to: string; message: string; context?: string }): Promise<Request> {
    return this.#sign("sign", draft, "{ to, message }");
  }

  /** Signs peer chat of up to 4,096 bytes. */
  async signSibling(draft: { to: string; text: string }): Promise<Request> {
    return this.#sign("signSibling", draft, "{ to, text }");
  }

  /**
   * Connects to the gateway at `url`, `HANDSEAL_GATEWAY` or the one that the home has joined.
   *
   * `ca` is a PEM file of the only certificates to trust for it.
   */
  async connect(url?: string | URL, { ca, ...others }: { ca?: Place } = {}): Promise<Client> {
    noOthers(others);
    const gateway = url instanceof URL ? url.href : url;
    return Client.connect(this.home.handle.native, this.given, remote({ gateway, ca }));
  }

  /** Asks another agent to do `task`. */
  async handoffRequest(to: string, task: Payload, terms: Terms = {}): Promise<HandoffRecord> {
    const { bytes, file } = content(task);
    const parent = terms.parent == null ? undefined : reference(terms.parent);
    return this.#step("handoffRequest", { to, file, terms: { ...terms, parent } }, bytes);
  }

  /** Takes on a task, as received. If it differs, an alert is logged and nothing is signed. */
  async handoffAck(handoff: Handoff, task: Payload): Promise<HandoffRecord> {
    return this.#answer("ack", handoff, task);
  }

  /** Turns a request down. The reason is logged as text. */
  async handoffDecline(handoff: Handoff, reason?: string): Promise<HandoffRecord> {
    return this.#step("handoffReply", { step: "decline", handoff: reference(handoff), reason });
  }

  /** Signs the outcome of an acknowledged task. */
  async handoffResult(
    handoff: Handoff,
    output: Payload,
    { failed, ...others }: { failed?: boolean } = {},
  ): Promise<HandoffRecord> {
    noOthers(others);
    return this.#answer(failed ? "failed" : "done", handoff, output);
  }

  /** Confirms a result, as received. If it differs, an alert is logged and nothing is signed. */
  async handoffAccept(handoff: Handoff, output: Payload): Promise<HandoffRecord> {
    return this.#answer("accept", handoff, output);
  }

  /** Withdraws a request that has no result. The reason is logged as text. */
  async handoffCancel(handoff: Handoff, reason?: string): Promise<HandoffRecord> {
    return this.#step("handoffReply", { step: "cancel", handoff: reference(handoff), reason });
  }

  /** Rejects unless this agent could sign a result now. Call it before paused work goes on. */
  async handoffCheckOpen(handoff: Handoff): Promise<void> {
    await this.#call("handoffCheckOpen", { handoff: reference(handoff) });
  }

  /** The same agent, whose steps for a partner also sign that these texts are in the content. */
  quoting(...texts: string[]): Agent {
    return new Agent(this.home, this.given, texts.map(exact), this.#gateway);
  }

  /**
   * The same agent, whose handoffs are in a gateway's log in place of the home's.
   *
   * The default is `HANDSEAL_GATEWAY`, or else the gateway that the home has joined.
   */
  through(gateway?: string, { ca, ...others }: { ca?: Place } = {}): Agent {
    noOthers(others);
    return new Agent(this.home, this.given, this.#quoting, remote({ gateway, ca }));
  }

  /**
   * Signs the ack, runs `body`, and signs what that returns as the result.
   *
   * If `body` throws, the error's name and text are signed as a failure, and the error goes on.
   */
  async workingOn(
    handoff: Handoff,
    task: Payload,
    body: (work: Work) => Payload | void | Promise<Payload | void>,
  ): Promise<Required<Work>> {
    if (typeof body !== "function") throw new TypeError("workingOn takes a function that does the work");
    const work: Work = { ack: await this.handoffAck(handoff, task) };
    const id = work.ack.interactionId;
    try {
      work.output = (await body(work)) ?? work.output ?? "";
      content(work.output);
    } catch (error) {
      work.output = failureText(error);
      work.result = await this.handoffResult(id, work.output, { failed: true });
      throw error;
    }
    work.result = await this.handoffResult(id, work.output);
    return work as Required<Work>;
  }

  #answer(step: string, handoff: Handoff, payload: Payload): Promise<HandoffRecord> {
    const { bytes, file } = content(payload);
    return this.#step("handoffReply", { step, handoff: reference(handoff), file }, bytes);
  }

  async #step(name: string, members: object, bytes?: Uint8Array): Promise<HandoffRecord> {
    return readRecord(await this.#call<Signed>(name, members, bytes));
  }

  #call<T>(name: string, members: object, bytes?: Uint8Array): Promise<T> {
    const author = [this.given, this.#quoting, this.#gateway];
    return this.home.handle.call(name, { ...members, author }, { bytes, agent: this.name });
  }

  #sign(name: string, draft: object, shape: string): Promise<Request> {
    if (typeof draft !== "object") throw new TypeError(`${name} takes ${shape}`);
    return this.home.handle.call(name, { ...draft, agent: this.given }, { agent: this.name });
  }
}
