import { failureText } from "./errors.js";
import { type NativeAnswer, type NativeSigner, attempt, native, settle } from "./native.js";
import { exact, noOthers } from "./text.js";

const TIMEOUT = 10_000;

/** Takes the bytes to sign, and gives the 64 of the signature. */
export type Sign = (message: Uint8Array) => Signature | Promise<Signature>;
type Signature = Uint8Array | ArrayBuffer;

export interface SignerOptions {
  /** In milliseconds. */
  timeout?: number;
}

/** An Ed25519 key outside the process, such as one in a key service. */
export class Signer {
  /** @internal */
  native: NativeSigner;

  /**
   * `publicKey` is PEM, DER, base64, hex or 32 bytes. If `sign` throws, takes too long or gives a
   * wrong signature, what needed it rejects with `StoreError`.
   */
  constructor(publicKey: string | Uint8Array, sign: Sign, options: SignerOptions = {}) {
    if (typeof sign !== "function") throw new TypeError("sign has to be a function from bytes to bytes");
    const key = typeof publicKey === "string" ? Buffer.from(publicKey) : publicKey;
    this.native = attempt(() => native.hostSigner(key, answering(sign), timeoutOf(options)));
  }

  /** The key at `ssh-agent:FILE.pub`, `pkcs11:…` or `exec:COMMAND`, once it has answered. */
  static async open(reference: string, options: SignerOptions = {}): Promise<Signer> {
    const opened = await settle(() => native.openSigner(exact(reference), timeoutOf(options)));
    return Object.assign(Object.create(Signer.prototype) as Signer, { native: opened });
  }

  /** The public key, as `handseal keys public` prints it. */
  get publicKey(): string {
    return this.native.publicKey();
  }
}

/** @internal */
export async function opened(signer: Signer | string): Promise<NativeSigner> {
  if (typeof signer === "string") return (await Signer.open(signer)).native;
  if (signer instanceof Signer) return signer.native;
  throw new TypeError("a signer is a reference, or new Signer(publicKey, sign)");
}

function timeoutOf({ timeout = TIMEOUT, ...others }: SignerOptions): number {
  noOthers(others);
  return timeout;
}

function answering(sign: Sign): (message: Uint8Array, answer: NativeAnswer) => void {
  return async (message, answer) => {
    try {
      const signature = await sign(message);
      const bytes = signature instanceof ArrayBuffer ? new Uint8Array(signature) : signature;
      answer.resolve(bytes instanceof Uint8Array ? bytes : new Uint8Array());
    } catch (error) {
      answer.reject(`it threw ${failureText(error)}`);
    }
  };
}
