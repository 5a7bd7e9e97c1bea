// Seals a stream, in which the rules may hold an event back until the next comes.
import type { StreamResponse } from "@a2a-js/sdk";
import type { ServerCallContext } from "@a2a-js/sdk/server";

import { callOf } from "./call.js";
import { LOOKAHEAD_MS } from "./rules.js";

export type Events = AsyncGenerator<StreamResponse, void, undefined>;

export type Leave = (events: Events) => Promise<unknown>;

interface Item {
  event?: StreamResponse;
  failure?: { error: unknown };
}

/** `leave` is given the events when no more are wanted, though the stream may not have ended. */
export async function* sealed(events: Events, context: ServerCallContext, leave: Leave): Events {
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
      // In warn mode a message may turn out unguarded, before its first event.
      const call = callOf(context);
      const [ready, holds] = call ? await call.stream(item?.event, ended) : [item?.event ? [item.event] : [], false];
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
    leave(events).catch((error: unknown) => process.emitWarning(String(error), "HandsealWarning"));
  }
}

/** For a message's stream: the SDK stores a task's events only as they are read. */
export async function drain(events: Events): Promise<void> {
  while (!(await events.next()).done);
}
