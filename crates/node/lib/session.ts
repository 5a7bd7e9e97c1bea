import { Lane } from "./lane.js";
import { type NativeHome, type NativeSession, attempt, native, settle } from "./native.js";
import { encodeDetail, exact } from "./text.js";

/** An application's own events, numbered so that a lost one shows. `Home.session` makes one. */
export class Session {
  readonly id: string;
  readonly #home: NativeHome;
  readonly #native: NativeSession;
  /** One at a time, so that events are numbered in the order of their calls. */
  readonly #lane = new Lane(1);

  /** @internal */
  constructor(home: NativeHome, id: string, agent?: string) {
    this.id = id;
    this.#home = home;
    this.#native = attempt(() => new native.Session(exact(id), agent && exact(agent)));
  }

  /** Logs the next event, with `detail` as JSON. Gives its position in the log. */
  async event(action: string, detail?: unknown): Promise<number> {
    let event: [string, string];
    try {
      event = [exact(action), encodeDetail(detail)];
    } catch (error) {
      await this.#lane.run(async () => this.#native.skip());
      throw error;
    }
    return Number(await this.#lane.run(() => settle(() => this.#native.event(this.#home, ...event))));
  }

  /** @internal Runs `body` between the session's start and its end. */
  async around<T>(body: (session: Session) => T | Promise<T>): Promise<T> {
    await this.event("session.start");
    let ending;
    try {
      return await body(this);
    } catch (error) {
      ending = { error: error instanceof Error ? error.name : typeof error };
      throw error;
    } finally {
      await this.event("session.end", ending);
    }
  }
}
