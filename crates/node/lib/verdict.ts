/** A signed message, as `Agent.sign` returns it. Send it as JSON, and keep the order of its keys. */
export interface Request {
  method: string;
  params: Record<string, unknown>;
}

/** One thing that is wrong with a request. The code is stable; the message is for people. */
export interface Reason {
  code: string;
  message: string;
}

interface Decided {
  /** Whether the envelope passed every check. A verified request can still be rejected. */
  verified: boolean;
  /** Who sent it if `verified`, and otherwise who it claims to be from. */
  sender: string | null;
  reasons: Reason[];
  /** The text to add to the model's system context. */
  context: string | null;
  /** Whether `message` stands inside the untrusted-content boundary. */
  wrapped: boolean;
  /** Those of peer chat. Their text is held to the rules, but stands outside the boundary. */
  attachments: Record<string, unknown>[];
  /** The outcome in the log, if there is a record. */
  audit: "ok" | "flagged" | "denied" | null;
}

/** The request reaches its recipient. */
export interface Delivered extends Decided {
  ok: true;
  decision: "deliver" | "pass";
  /** The text for the model's user turn. */
  message: string;
  /** The agent that gets it. Route by this, not by anything in the request. */
  recipient: string;
  /** The recipient's session. */
  session: string;
}

/** The request reaches nobody. */
export interface Rejected extends Decided {
  ok: false;
  decision: "reject";
  message: null;
  recipient: null;
  session: null;
}

/** The answer to one request. Test its `ok`: the object itself is always truthy. */
export type Verdict = Delivered | Rejected;

/** @internal The command's verdict, and the agent that gets the delivery. */
export type Printed = [Record<string, unknown>, string | null];

/** @internal */
export function readVerdict([printed, recipient]: Printed): Verdict {
  return {
    ok: printed.decision !== "reject",
    decision: printed.decision,
    verified: printed.verified,
    sender: printed.sender,
    reasons: printed.reasons,
    message: printed.message,
    context: printed.extraSystemPrompt,
    recipient,
    session: printed.sessionKey,
    wrapped: printed.wrapped,
    attachments: printed.attachments ?? [],
    audit: printed.audit,
  } as Verdict;
}
