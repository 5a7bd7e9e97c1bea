import type { When } from "./text.js";

export type Outcome = "ok" | "flagged" | "denied";

/** One record of the log, as it is stored. `Home.verify` says whether it is genuine. */
export interface LogRecord {
  seq: number;
  time: Date;
  action: string;
  outcome: Outcome;
  /** The sender or the author. Only a claim for a message that did not verify, or an event not `signed`. */
  identity: string | null;
  /** The recipient. */
  scope: string | null;
  detail: unknown;
  sessionId: string | null;
  sessionSeq: number | null;
  /** Whether it is an application's event that `identity` has signed, with a key that counts. */
  signed: boolean;
  /** The codes of the reasons for which it was flagged or denied, such as `replay`. */
  codes: string[];
}

/** Which records are wanted. */
export interface Query {
  /** How many of the last or, with `after`, of the next. The default is 20, or all with `since`, `after` or `run`. */
  n?: number;
  agent?: string;
  from?: string;
  to?: string;
  action?: string;
  outcome?: Outcome;
  /** A reason code. */
  reason?: string;
  since?: When;
  until?: When;
  /** The `runId` that a gateway gave a message or a task. */
  run?: string;
  /** The number of the record after which to resume, or -1. */
  after?: number;
}

/** What the access rules say of a pair. */
export interface Access {
  allowed: boolean;
  /** The rule that admits it, or what to add. */
  reason: string;
}

/** @internal */
export type StoredLine = [signed: boolean, codes: string[], line: Record<string, unknown>];

/** @internal */
export function readLogRecord([signed, codes, line]: StoredLine): LogRecord {
  return {
    seq: line.seq,
    time: new Date(line.time as string),
    action: line.action,
    outcome: line.outcome,
    identity: line.identity ?? null,
    scope: line.scope ?? null,
    detail: line.detail,
    sessionId: line.session_id ?? null,
    sessionSeq: line.session_seq ?? null,
    signed,
    codes,
  } as LogRecord;
}
