// Users' values on their way to Rust: each arrives as it is, or is refused.
import { fileURLToPath } from "node:url";

import { Refused } from "./errors.js";
import { native } from "./native.js";

/** A file or a folder: its path, or its `file:` URL. */
export type Place = string | URL;

/** A time, or text as the command reads it: a time, or a span such as `"10m"`. */
export type When = string | Date;

/** The text without a terminal's colours and other escapes, which a receiver would refuse. */
export function clean(text: string): string {
  return native.clean(exact(text));
}

/** @internal The text, if UTF-8 can carry it. */
export function exact(text: string): string {
  if (typeof text !== "string") throw new TypeError(`expected a string, not ${typeof text}`);
  if (text.isWellFormed()) return text;
  const offset = text.search(/\p{Surrogate}/u);
  const message = `the text has a lone surrogate at offset ${offset}, which UTF-8 cannot carry`;
  throw new Refused(message, "malformed");
}

/** @internal JSON, without the changes that `JSON.stringify` makes in silence. */
export function encode(value: unknown): string {
  return JSON.stringify(value, function (this: Record<string, unknown>, key, member: unknown) {
    const given = this[exact(key)];
    if (typeof member === "string") return exact(member);
    if (typeof member === "number" ? !Number.isFinite(member) : given instanceof Date) {
      throw new TypeError(`${String(given)} has no form in JSON`);
    }
    if (member instanceof Map || member instanceof Set || typeof member === "function") {
      throw new TypeError(`a ${member.constructor.name} has no form in JSON`);
    }
    return member;
  });
}

/** @internal An event's detail, as JSON. */
export function encodeDetail(detail: unknown): string {
  try {
    return encode(detail ?? {});
  } catch (cause) {
    throw new Refused(`the detail is not JSON: ${(cause as Error).message}`, "malformed", { cause });
  }
}

/** @internal */
export function pathOf(place: Place | undefined): string | undefined {
  return place instanceof URL && place.protocol === "file:" ? fileURLToPath(place) : (place as string);
}

/** @internal */
export function oneOrMore(texts: string | Iterable<string> = []): string[] {
  return typeof texts === "string" ? [texts] : [...texts];
}

/** @internal */
export function dateOf(text: string | null | undefined): Date | null {
  return text ? new Date(text) : null;
}

/** @internal Refuses what is left of a call's options, since a misspelt one would go unnoticed. */
export function noOthers(others: object): void {
  const [name] = Object.keys(others);
  if (name !== undefined) throw new TypeError(`unknown option \`${name}\``);
}
