import { type Beside, Handle } from "./handle.js";
import { type Signer, opened } from "./signer.js";
import { type Place, type When, dateOf, oneOrMore, pathOf } from "./text.js";

/** One key that a home knows of. */
export interface Key {
  agent: string;
  keyId: string;
  publicKey: string;
  state: "active" | "unregistered" | "retired" | "revoked";
  /** When it was retired, or from when it is revoked. */
  since: Date | null;
  /** Whether this home has its private half, or the reference to that. */
  local: boolean;
  /** That reference, for a key outside the process. */
  signer: string | null;
}

/** A key that was added or rotated in. */
export interface NewKey {
  publicKey: string;
  /** If not, an owner elsewhere has yet to register it. */
  registered: boolean;
  /** In a joined home, what that owner gives to `keysApprove`. */
  code: string | null;
}

/** What approving a code does. */
export interface Approval {
  agent: string;
  publicKey: string;
  /** The key in force until then, which is retired. */
  previousKey: string | null;
  /** Whether that key signed the code too. */
  countersigned: boolean;
}

/** An owner whose word on keys this home takes. */
export interface Owner {
  publicKey: string;
  /** Whether this home has its key. */
  local: boolean;
}

/** In an owner's home, a change that is given a gateway ends only once that has logged it. */
export interface Remote {
  /** Its URL. The default is `HANDSEAL_GATEWAY`. */
  gateway?: string;
  /** A file of certificates to trust for it. The default is `HANDSEAL_CA`. */
  ca?: Place;
}

/** Where a new key is, if not in a new file. Give at most one. */
export interface KeyPlace {
  /** The public key of one made elsewhere. */
  public?: string;
  signer?: Signer | string;
  /** Lets a file replace a key at a signer. */
  onDisk?: boolean;
}

type Made = [string, boolean, string | null];
type Printed<T> = Omit<T, "agent" | "since"> & { agentId: string; since?: string };

/** The part of `Home` that lists and changes keys. Each call does what the command of its name does. */
export class Keys {
  /** @internal */
  readonly handle: Handle;

  /** @internal */
  constructor(handle: Handle) {
    if (!(handle instanceof Handle)) throw new TypeError("use await Home.open(path), or Home.init");
    this.handle = handle;
  }

  /** Every key that is or was registered, and local ones that are not, by agent. */
  async keysList(): Promise<Key[]> {
    const keys = await this.handle.call<Printed<Key>[]>("keysList");
    return keys.map(({ agentId, since, signer, ...key }) => {
      return { agent: agentId, ...key, since: dateOf(since), signer: signer ?? null };
    });
  }

  /** An agent's public key. */
  async keysPublic(agent: string): Promise<string> {
    return this.handle.call("keysPublic", { agent: required(agent) });
  }

  /** The public half of the key that signs this home's checkpoints. */
  async keysPublicLog(): Promise<string> {
    return this.handle.call("keysPublic");
  }

  /** Registers a new local key, one at a signer, or one made elsewhere. */
  async keysAdd(agent: string, options: Omit<KeyPlace, "onDisk"> & Remote = {}): Promise<NewKey> {
    return made(await this.#newKey("keysAdd", { ...options, agent: required(agent) }));
  }

  /** Endorses this home's log key, or the `public` key of another's, to sign checkpoints. */
  async keysAddLog(options: { public?: string } & Remote = {}): Promise<NewKey> {
    return made(await this.change("keysAdd", { ...options, agent: null }));
  }

  /** Replaces an agent's key. */
  async keysRotate(agent: string, options: KeyPlace & Remote = {}): Promise<NewKey> {
    return made(await this.#newKey("keysRotate", { ...options, agent }));
  }

  /** Refuses an agent's key from now on, and gives it. What it signed `since` then fails. */
  async keysRevoke(
    agent: string,
    options: { keyId?: string; since?: When } & Remote = {},
  ): Promise<string> {
    return this.change("keysRevoke", { ...options, agent });
  }

  /** Registers the key in a code. A name that has had a key may need `replace`. */
  async keysApprove(
    code: string,
    options: { replace?: boolean; dryRun?: boolean } & Remote = {},
  ): Promise<Approval> {
    const { agentId, ...rest } = await this.change<Printed<Approval>>("keysApprove", { ...options, code });
    return { agent: agentId, ...rest };
  }

  /** Takes in a gateway's keys now. An owner's home also hands its own in. */
  async keysSync(options: Remote = {}): Promise<void> {
    await this.change("keysSync", { ...options });
  }

  /** The owner's word on the keys, for another home. It holds no secret. */
  async keysExport(): Promise<string> {
    return this.handle.call("keysExport");
  }

  /** Takes in another home's export. Only with `replace` may it displace another owner's keys. */
  async keysImport(exported: string, options: { replace?: boolean } = {}): Promise<void> {
    await this.handle.call("keysImport", { ...options, exported });
  }

  /** The owners that this home trusts. */
  async ownersList(): Promise<Owner[]> {
    const owners = await this.handle.call<{ public_key: string; local: boolean }[]>("ownersList");
    return owners.map(({ public_key, local }) => ({ publicKey: public_key, local }));
  }

  /** Trusts one more owner. Gives false if it was trusted already. */
  async ownersPin(key: string, options: { label?: string } = {}): Promise<boolean> {
    return this.handle.call("ownersPin", { ...options, key });
  }

  /** Stops trusting an owner. */
  async ownersUnpin(key: string, options: Remote = {}): Promise<void> {
    await this.change("ownersUnpin", { ...options, key });
  }

  /** Replaces the owner key, and unless it is kept this home's log key. Gives the new owner's public key. */
  async ownersRotate(
    options: Omit<KeyPlace, "public"> & { dropLogKeys?: string | Iterable<string>; keepLogKey?: boolean } & Remote = {},
  ): Promise<string> {
    return this.#newKey("ownersRotate", { ...options, dropLogKeys: oneOrMore(options.dropLogKeys) });
  }

  /** Keeps the owner key, and stores that it is now at `signer`. */
  async ownersMove({ signer, ...others }: { signer: Signer | string }): Promise<void> {
    await this.handle.call("ownersMove", others, { signer: await opened(signer) });
  }

  /** @internal A call that may go to a gateway. */
  change<T>(name: string, given: Remote & Record<string, unknown>, beside?: Beside): Promise<T> {
    const { gateway, ca, ...members } = given;
    return this.handle.call(name, { ...members, remote: remote({ gateway, ca }) }, beside);
  }

  async #newKey<T>(name: string, given: KeyPlace & Remote & Record<string, unknown>): Promise<T> {
    const { signer, ...members } = given;
    if ([given.public, signer, given.onDisk].filter(Boolean).length > 1) {
      throw new TypeError("give only one of public, signer and onDisk");
    }
    return this.change(name, members, { signer: signer === undefined ? undefined : await opened(signer) });
  }
}

/** @internal What is not given comes from the environment, as for the command. */
export function remote({ gateway, ca }: Remote): { url?: string; ca?: string } {
  return { url: gateway ?? process.env.HANDSEAL_GATEWAY, ca: pathOf(ca) ?? process.env.HANDSEAL_CA };
}

function made([publicKey, registered, code]: Made): NewKey {
  return { publicKey, registered, code };
}

/** Without one, the call would be about the log key. */
function required(agent: string): string {
  if (typeof agent !== "string") throw new TypeError("name the agent");
  return agent;
}
