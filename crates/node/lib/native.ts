// The addon, and the two ways to call it. Only `exact` or `encode` may make a string for it, since
// Node would change a lone surrogate into U+FFFD on the way.
import { createRequire } from "node:module";

import { HomeError, typed } from "./errors.js";

export interface NativeHome {
  flushAtExit(): void;
  call(call: string, bytes?: Uint8Array, signer?: NativeSigner): Promise<string>;
  check(requests: (string | Uint8Array)[]): Promise<string>;
}

export interface NativeSigner {
  publicKey(): string;
}

export interface NativeAnswer {
  resolve(signature: Uint8Array): void;
  reject(cause: string): void;
}

export interface NativeSession {
  event(home: NativeHome, action: string, detail: string): Promise<string>;
  skip(): void;
}

/** Another module may add its calls with `declare module "./native.js"`. */
export interface Native {
  Session: new (id: string, agent?: string) => NativeSession;
  agentName(name: string): string;
  clean(text: string): string;
  flushHomes(): void;
  hostSigner(
    publicKey: Uint8Array,
    sign: (message: Uint8Array, answer: NativeAnswer) => void,
    timeout: number,
  ): NativeSigner;
  join(given: string, signers: NativeSigner[]): Promise<string>;
  openHome(given: string, signers: NativeSigner[]): Promise<NativeHome>;
  openSigner(reference: string, timeout: number): Promise<NativeSigner>;
  readToken(token: string): string;
  takeWarnings(): string[];
  verify(given: string): Promise<string>;
}

export const native = load(`${process.platform}-${process.arch}`);

process.on("exit", () => native.flushHomes());

/** What a call of the addon returns at once, or its typed error. */
export function attempt<T>(call: () => T): T {
  try {
    return call();
  } catch (error) {
    throw typed(error);
  }
}

/** What a call of the addon promises, or its typed error. Then it passes the warnings on. */
export async function settle<T>(call: () => Promise<T>): Promise<T> {
  try {
    return await call();
  } catch (error) {
    throw typed(error);
  } finally {
    passWarningsOn();
  }
}

export function passWarningsOn(): void {
  for (const warning of native.takeWarnings()) process.emitWarning(warning, "HandsealWarning");
}

function load(platform: string): Native {
  try {
    return createRequire(import.meta.url)(`./handseal.${platform}.node`) as Native;
  } catch (cause) {
    const message = `this package has no addon that loads on ${platform}: install it from git, which builds one`;
    throw new HomeError(message, "setup", { cause });
  }
}
