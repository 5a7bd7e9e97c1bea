/** The base of handseal's errors. A message that fails its check is a `Verdict` instead. */
export class HandsealError extends Error {
  override name = "HandsealError";
  /** The stable name of the cause. The message is for people. */
  readonly code: string;

  constructor(message: string, code: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** The rules said no, and would again. `code` names the rule, such as `payload_mismatch`. */
export class Refused extends HandsealError {
  override name = "Refused";
}

/** A folder, config, key, log or other file is missing or damaged. `code` is `setup`. */
export class HomeError extends HandsealError {
  override name = "HomeError";
}

/** The store, the gateway or a signer failed, so try again. `code` is `unavailable`. */
export class StoreError extends HandsealError {
  override name = "StoreError";
}

/** @internal The class that an error of the addon stands for. See `failure` in `promise.rs`. */
export function typed(error: unknown): unknown {
  const { code: status, message: text } = error as { code?: string; message: string };
  if (status === "InvalidArg" || status?.endsWith?.("Expected")) return new TypeError(text);
  if (status !== "GenericFailure" || !text.startsWith("[")) return error;
  const [code, message] = JSON.parse(text) as [string, string];
  const Class = code === "unavailable" ? StoreError : code === "setup" ? HomeError : Refused;
  return new Class(message, code);
}

/** @internal How a failure is put into words, as for the result of work that threw. */
export function failureText(error: unknown): string {
  const text = error instanceof Error ? `${error.name}: ${error.message}` : String(error);
  return text.toWellFormed();
}
