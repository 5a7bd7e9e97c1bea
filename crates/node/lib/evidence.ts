import { native, settle } from "./native.js";
import { type Place, encode, noOthers, oneOrMore, pathOf } from "./text.js";

/** One thing that is wrong. `issue` is stable; `record` is a position in the log. */
export interface Finding {
  issue: string;
  severity: "warn" | "fail";
  message: string;
  record: number;
  session_id?: string;
  interaction_id?: string;
}

/** Witnesses had seen the first `records` records by that time. */
export interface Existed {
  records: number;
  by: string;
}

/** What `handseal verify --json` prints, with `ok` and `severity`. */
export interface Report {
  /** False if verification failed. */
  ok: boolean;
  /** That of the worst finding. */
  severity: "warn" | "fail" | null;
  integrity: { valid: boolean; records: number; issues: Finding[] };
  completeness: { sessions_checked: number; sessions_complete: number; issues: Finding[] };
  handoffs: {
    handoffs_checked: number;
    handoffs_valid: number;
    handoffs_open: number;
    key_revoked?: string[];
    issues: Finding[];
  };
  messages: {
    messages_checked: number;
    messages_valid: number;
    delivered_unverified?: number;
    issues: Finding[];
  };
  evidence: {
    chain_key: boolean;
    owners: string[];
    checkpoints: number[];
    records_beyond_checkpoint: number;
    /** The first record after any prune, and for an archive the position after its last. */
    start: number;
    end?: number;
    /** The first and last of each run of records that nothing vouches for. None counts as valid. */
    unvouched?: [number, number][];
  };
  signers?: { agent: string; owner: string; given: boolean }[];
  witnesses?: {
    origin: string;
    origin_checked: boolean;
    quorum: number;
    records: number;
    cosigners: { vkey: string; latest: Existed | null }[];
    times: Existed[];
  };
  notes?: string[];
  [member: string]: unknown;
}

/** What an auditor knows from elsewhere. */
export interface Trusted {
  /** The texts of checkpoints that the log must extend. */
  checkpoint?: string | Iterable<string>;
  /** Other organisations' keys, by their names. */
  partners?: Record<string, string>;
  /** The texts of their later bundles. */
  bundle?: string | Iterable<string>;
  /** The vkeys of witnesses that must have cosigned. */
  witness?: string | Iterable<string>;
  /** How many of them are enough. The default is all. */
  quorum?: number;
  /** The origin that the log must have. */
  origin?: string | Iterable<string>;
}

export interface LogOptions extends Trusted {
  /** Folders that a prune wrote, to verify as the start of the log. */
  archive?: Place | Iterable<Place>;
}

/** What `handseal prune --json` prints. */
export interface Pruned {
  records: number;
  start: number;
  carried: number;
}

export interface VerifyOptions extends LogOptions {
  /** The public keys of the owners to trust. */
  owner: string | Iterable<string>;
  /** The other side's proof of the same handoff, which has to agree. */
  other?: Place;
}

/** Verifies an export or a proof against owners' public keys, with no home and no secret. */
export async function verify(path: Place, options: VerifyOptions): Promise<Report> {
  if (options?.owner === undefined) throw new TypeError("verify takes a path and { owner }");
  const { owner, other, archive, ...rest } = options;
  const given = encode([[pathOf(path), ...paths(other), ...paths(archive)], oneOrMore(owner), trusted(rest)]);
  return readReport(JSON.parse(await settle(() => native.verify(given))));
}

/** @internal */
export function paths(places: Place | Iterable<Place> = []): unknown[] {
  return (typeof places === "string" || places instanceof URL ? [places] : [...places]).map(pathOf);
}

/** @internal */
export function trusted({ checkpoint, partners = {}, bundle, witness, quorum, origin, ...others }: Trusted): unknown {
  noOthers(others);
  const witnesses = [oneOrMore(witness), quorum ?? null, oneOrMore(origin)];
  return [oneOrMore(checkpoint), Object.entries(partners), oneOrMore(bundle), witnesses];
}

/** @internal */
export function readReport([text, severity]: [string, Report["severity"]]): Report {
  return { ...JSON.parse(text), ok: severity !== "fail", severity };
}
