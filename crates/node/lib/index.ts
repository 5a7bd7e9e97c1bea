/**
 * Signed messages and handoffs between AI agents, with a log that an outsider can check.
 *
 * A `Home` is a folder of keys, config and log, which the `handseal` command can use at the same
 * time. An `Agent` signs; the home checks, logs its decision, and only then gives a `Verdict`.
 *
 * @module
 */

export { Agent, type Terms, type Work } from "./agent.js";
export { Client, type Handler, type Run } from "./client.js";
export { HandsealError, HomeError, Refused, StoreError } from "./errors.js";
export { type Finding, type LogOptions, type Pruned, type Report, type Trusted, type VerifyOptions, verify } from "./evidence.js";
export { Home, type InitOptions, type JoinOptions, type Joining } from "./home.js";
export type { Approval, Key, KeyPlace, NewKey, Owner, Remote } from "./keys.js";
export type { Access, LogRecord, Outcome, Query } from "./log.js";
export type { Partner } from "./partners.js";
export type { Handoff, HandoffDetails, HandoffFamily, HandoffRecord } from "./records.js";
export { type HandoffSummary, type Payload, claimedBy } from "./records.js";
export type { Answer, Attachment, SendOptions, Sender, SpawnOptions } from "./sender.js";
export { Session } from "./session.js";
export type { HomeOptions, Places } from "./setup.js";
export { type Sign, Signer, type SignerOptions } from "./signer.js";
export { type Place, type When, clean } from "./text.js";
export type { Delivered, Reason, Rejected, Request, Verdict } from "./verdict.js";
export type { Witness } from "./witnesses.js";
