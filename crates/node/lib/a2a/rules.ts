// The rules, which are in Rust. See `a2a.rs`.
import { failureText } from "../errors.js";
import type { Home } from "../home.js";
import { type NativeHome, attempt, native } from "../native.js";
import { exact } from "../text.js";
import type { Body } from "./wire.js";

/** Bytes that an adapter hashed. The log has only the hash, so keep them for a dispute. */
export interface Hashed {
  interactionId: string;
  /**
   * `handseal verify --payload` finds a `task`, a `result` and a logged `seal`.
   *
   * A `message` has its hash in its `seal`. An `envelope` signs a `seal` that may not be logged.
   */
  kind: "task" | "result" | "message" | "seal" | "envelope";
  content: Uint8Array;
}

export interface AdapterOptions {
  /** Is given all that is hashed, and again on a retry. If it fails, the step is not taken. */
  keep?: (hashed: Hashed) => unknown;
  /** With `"warn"`, what would be refused is logged, and goes on as it would without handseal. */
  mode?: "enforce" | "warn";
}

export interface NativeClient {
  call(inMilliseconds: boolean): NativeClientCall;
  notification(event: Body): Promise<Body>;
}

export interface NativeClientCall {
  sign(request: Body, versions: string[]): Promise<[Body, string | null] | null>;
  receive(reply: Body, streams: boolean): Promise<Body>;
  receiveAtOnce(event: Body): Body | null;
}

export interface NativeServer {
  admit(request: Body, header: string | undefined, versions: string[]): Promise<[Admitted | null, Body]>;
  finish(task: string): Promise<void>;
  notification(task: string, event: Body): Promise<Body>;
}

export interface Admitted {
  native: NativeServerCall;
  name: string;
  note: string;
  taskId: string;
  opens: boolean;
}

interface NativeServerCall {
  ownsContext(id: string): Promise<boolean>;
  start(
    context: string,
    namesContext: boolean,
    neighbour: string | undefined,
    stored: string | undefined,
    related: string[],
  ): Promise<string[] | null>;
  visible(tasks: string[]): Promise<string[]>;
  reply(reply: Body): Promise<Body>;
  stream(event: Body | undefined, stored: string | undefined, ended: boolean): Promise<[Body[], boolean]>;
  streamAtOnce(event: Body): [Body[], boolean] | null;
  release(): Promise<void>;
  fail(failure: string): Promise<void>;
}

interface NativeSetup {
  client(agent: string, to: string, boundary: boolean, deadline?: string): Promise<NativeClient>;
  server(agent: string | undefined, card: string): Promise<NativeServer>;
}

type NativeKeep = (
  interactionId: string,
  kind: Hashed["kind"],
  content: Uint8Array,
  kept: { settle(failure?: string): void },
) => void;

declare module "../native.js" {
  interface Native {
    A2aSetup: new (home: NativeHome, mode: string, keep?: NativeKeep) => NativeSetup;
    a2aConstants(): [string, string, number, string];
    a2aIsFinal(state: string): boolean;
    a2aPaginate(tasks: [string, string][], token: string, size: number): Promise<[number[], string]>;
  }
}

const constants = native.a2aConstants();

/** The extension's URI, and the metadata key of a seal. */
export const EXTENSION = constants[0];
export const [, HEADER, LOOKAHEAD_MS, UNVERIFIED_NOTE] = constants;

/** Makes a call of the addon, off the event loop. */
export type Run = <T>(call: () => Promise<T>) => Promise<T>;

/** The adapter has a lane of its own for each agent, so that `keep` may use the home. */
export function setUp(home: Home, agent: string, { keep, mode = "enforce" }: AdapterOptions): [NativeSetup, Run] {
  if (keep !== undefined && typeof keep !== "function") throw new TypeError("keep is a function");
  const keeping: NativeKeep = async (interactionId, kind, content, kept) => {
    try {
      await keep?.({ interactionId, kind, content });
      kept.settle();
    } catch (error) {
      kept.settle(failureText(error));
    }
  };
  const setup = attempt(() => new native.A2aSetup(home.handle.native, exact(mode), keep && keeping));
  return [setup, (call) => home.handle.inLane(`a2a ${agent}`, call)];
}
