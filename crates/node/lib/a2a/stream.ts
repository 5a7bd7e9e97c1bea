// Seals a stream, in which the rules may hold an event back until the next comes.
import type { StreamResponse } from "@a2a-js/sdk";

import type { Call } from "./call.js";
import { LOOKAHEAD_MS } from "./rules.js";

export type Events = AsyncGenerator<StreamResponse, void, undefined>;

interface Item {
  event?: StreamResponse;
  failure?: { error: unknown };
}

export async function* sealed(events: Events, call: Call): Events {
  let next: Promise<Item> | undefined;
  let quiet: Promise<undefined> | undefined;
  let timer: NodeJS.Timeout | undefined;
  try {
    for (;;) {
      next ??= events.next().then(
        ({ value }) => ({ event: value ?? undefined }),
        (error: unknown) => ({ failure: { error } }),
      );
      const item = await (quiet ? Promise.race([next, quiet]) : next);
      if (item) next = undefined;
      const ended = item !== undefined && !item.event;
      const [ready, holds] = await call.stream(item?.event, ended);
      if (ready.length > 0 || !quiet) {
        clearTimeout(timer);
        quiet = holds ? new Promise((resolve) => (timer = setTimeout(resolve, LOOKAHEAD_MS, undefined))) : undefined;
      }
      yield* ready;
      if (item?.failure) throw item.failure.error;
      if (ended) return;
    }
  } finally {
    clearTimeout(timer);
    // This queues behind a read that is under way, which may take as long as the executor likes.
    events.return().catch(() => {});
  }
}
