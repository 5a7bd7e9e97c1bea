import { Keys, type Remote } from "./keys.js";
import { type Place, dateOf, noOthers, oneOrMore, pathOf } from "./text.js";

/** Another organisation, whose owner vouches for its own agents alone. */
export interface Partner {
  name: string;
  state: "active" | "no-bundle" | "expired";
  /** The key that was pinned. */
  owner: string;
  url: string | null;
  /** By their full names, such as `quoter@globex`. */
  agents: string[];
  expiresAt: Date | null;
}

type Printed = Omit<Partner, "expiresAt"> & { expiresAt: string | null };

/** The part of `Home` that deals with other organisations. Each call does what its command does. */
export class Partners extends Keys {
  /** The organisation's name, if it has one. */
  async org(): Promise<string | null> {
    return this.handle.call("org");
  }

  /** Gives the name by which partners know the organisation. With a partner, it is fixed. */
  async orgName(name: string, options: Remote = {}): Promise<void> {
    await this.change("orgName", { ...options, name });
  }

  /** Names the one endorsed log key that may renew the bundle. */
  async orgRenewer(key: string, options: Remote = {}): Promise<void> {
    await this.change("orgRenewer", { ...options, key });
  }

  /** The signed text from which partners learn the agents' keys. It lasts a day, or a span such as `"2d"`. */
  async orgBundle(options: { validFor?: string } = {}): Promise<string> {
    return this.handle.call("orgBundle", { ...options });
  }

  /** Pins a partner's owner. Its bundle is fetched from `url`, now and in the background. */
  async partnersAdd(name: string, owner: string, options: { url?: string } & Remote = {}): Promise<void> {
    await this.change("partnersAdd", { ...options, name, owner });
  }

  /** Refuses a partner's agents from now on. What they have signed stays evidence. */
  async partnersRemove(name: string, options: Remote = {}): Promise<void> {
    await this.change("partnersRemove", { ...options, name });
  }

  /** Takes in the text of a partner's bundle, which may have come by any channel. */
  async partnersImport(bundle: string): Promise<"changed" | "renewed" | "unchanged"> {
    return this.handle.call("partnersImport", { bundle });
  }

  /** Fetches these partners' bundles, or all. Gives for each why that failed, or `null`. */
  async partnersRefresh(
    names?: string | Iterable<string>,
    { ca, ...others }: { ca?: Place } = {},
  ): Promise<Record<string, string | null>> {
    noOthers(others);
    const given = { names: oneOrMore(names), ca: pathOf(ca) };
    return Object.fromEntries(await this.handle.call<[string, string | null][]>("partnersRefresh", given));
  }

  /** The partners, by name. */
  async partnersList(): Promise<Partner[]> {
    const partners = await this.handle.call<Printed[]>("partnersList");
    return partners.map(({ name, state, owner, url, agents, expiresAt }) => {
      return { name, state, owner, url, agents, expiresAt: dateOf(expiresAt) };
    });
  }
}
