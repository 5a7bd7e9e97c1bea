import { Handle } from "./handle.js";
import { type NativeSigner, native, settle } from "./native.js";
import { type Signer, opened } from "./signer.js";
import { type Place, encode, noOthers, pathOf } from "./text.js";

/** Where a home's parts are. The defaults are `HANDSEAL_CONFIG`, `_STORE` and `_SECRETS`, or the home. */
export interface Places {
  config?: Place;
  /** A folder for the log, or a `postgres://` URL. */
  store?: Place;
  secrets?: Place;
}

/** A home stores a signer's reference in place of a private key. A function has to be given each time. */
export interface HomeOptions extends Places {
  /** By agent. */
  signers?: Record<string, Signer | string>;
  ownerSigner?: Signer | string;
}

/** @internal `Setup` in `home.rs`, and the signers beside it. */
export type Setup = [object, NativeSigner[]];

/** @internal */
export async function setUp(path: Place | undefined, options: HomeOptions): Promise<Setup> {
  const { config, store, secrets, signers = {}, ownerSigner, ...others } = options;
  noOthers(others);
  const given: [string | null, Signer | string][] = Object.entries(signers);
  if (ownerSigner !== undefined) given.push([null, ownerSigner]);
  const places = Object.entries({ path, config, store, secrets }).map(([name, place]) => [name, pathOf(place)]);
  const setup = { ...Object.fromEntries(places), names: given.map(([name]) => name) };
  return [setup, await Promise.all(given.map(([, signer]) => opened(signer)))];
}

/** @internal Opens a home or, given agents and perhaps an owner or a name, makes one. */
export async function open([setup, signers]: Setup, init?: [string[], string?, string?]): Promise<Handle> {
  return new Handle(await settle(() => native.openHome(encode([setup, init]), signers)));
}
