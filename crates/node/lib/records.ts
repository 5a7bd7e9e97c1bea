import { fileURLToPath } from "node:url";

import { attempt, native } from "./native.js";
import { dateOf, exact } from "./text.js";

/** A task or an output: text, hashed as UTF-8, or bytes, or a `file:` URL, whose file is streamed. */
export type Payload = string | Uint8Array | URL;

/** A handoff's id, or one of its records or tokens, which is checked and logged first. */
export type Handoff = string | HandoffRecord;

/** One signed step of a handoff. It holds hashes, and no payload. */
export interface HandoffRecord {
  interactionId: string;
  kind: "request" | "ack" | "decline" | "result" | "accept" | "cancel";
  author: string;
  counterparty: string;
  /** The SHA-256 of the task or the output, in hex. */
  contentHash: string | null;
  status: "done" | "failed" | null;
  reason: string | null;
  parent: string | null;
  deadline: Date | null;
  hops: number | null;
  /** The MCP tool that a request calls. */
  tool: string | null;
  time: Date;
  /** The record as one line of URL-safe text, for another home. */
  token: string;
}

/** A handoff at a glance, as `handseal handoff list --json` prints it. */
export interface HandoffSummary {
  interaction_id: string;
  from: string;
  to: string;
  state: "requested" | "acknowledged" | "declined" | "cancelled" | "done" | "failed" | "accepted";
  /** Where a revoked key signed. If set, the handoff can only be declined or cancelled. */
  key_revoked: { interaction_id: string; agent: string; key_id: string } | null;
  requested_at: string;
  updated_at: string;
  deadline: string | null;
  hops: number | null;
  parent: string | null;
  overdue?: boolean;
  status?: "done" | "failed";
  parent_checked?: boolean;
  tool?: string;
}

/** A handoff with its steps, and the tree of its children. */
export interface HandoffFamily extends HandoffSummary {
  records: Record<string, unknown>[];
  children: HandoffFamily[];
  more_children?: boolean;
}

/** The same, with the token of each step. */
export interface HandoffDetails extends HandoffFamily {
  tokens: string[];
}

/** What a token says, with nothing checked. `Home.handoffRecord` checks it. */
export function claimedBy(token: string): HandoffRecord {
  return readRecord(JSON.parse(attempt(() => native.readToken(exact(token)))) as Signed);
}

/** @internal A record as JSON, and as a token. */
export type Signed = [string, string];

/** @internal */
export function readRecord([text, token]: Signed): HandoffRecord {
  const members = JSON.parse(text);
  return {
    interactionId: members.interaction_id,
    kind: members.type.replace("handoff_", ""),
    author: members.author,
    counterparty: members.counterparty_id,
    contentHash: members.payload_hash ?? members.result_hash ?? null,
    status: members.status ?? null,
    reason: members.reason ?? null,
    parent: members.parent ?? null,
    deadline: dateOf(members.deadline),
    hops: members.hops ?? null,
    tool: members.tool ?? null,
    time: new Date(members.time),
    token,
  };
}

/** @internal */
export function reference(handoff: Handoff): string {
  const named = typeof handoff === "string" ? handoff : handoff?.token;
  if (typeof named !== "string") throw new TypeError("a handoff is an id, a token or a record");
  return named;
}

/** @internal Bytes are copied, since the call may wait while their owner reuses them. */
export function content(payload: Payload): { bytes?: Uint8Array; file?: string } {
  if (typeof payload === "string") return { bytes: Buffer.from(exact(payload)) };
  if (payload instanceof Uint8Array) return { bytes: new Uint8Array(payload) };
  if (payload instanceof URL) return { file: fileURLToPath(payload) };
  throw new TypeError("a payload is a string, a Uint8Array or a file: URL");
}
