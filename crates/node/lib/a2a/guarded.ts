// The parts that the SDK's handler is given in place of the user's own.
import type { StreamResponse } from "@a2a-js/sdk";
import { RequestContext } from "@a2a-js/sdk/server";
import type { AgentExecutor, PushNotificationSender, PushNotificationStore, TaskStore } from "@a2a-js/sdk/server";

import { callOf, isFinal, isPlaceholder } from "./call.js";
import type { NativeServer, Run } from "./rules.js";
import { readEvent, write, writeEvent } from "./wire.js";

/** Notes that a message has run, and shows the executor no task of another caller's. */
export function guardedExecutor(inner: AgentExecutor): AgentExecutor {
  return {
    async execute(given, bus) {
      const call = callOf(given.context);
      const task = isPlaceholder(given.task) ? undefined : given.task;
      const related = given.referenceTasks?.filter(({ id }) => !call || call.related.includes(id));
      call?.begin();
      const { request, taskId, contextId, context } = given;
      return inner.execute(new RequestContext(request, taskId, contextId, context, task, related), bus);
    },
    cancelTask: (taskId, bus) => inner.cancelTask(taskId, bus),
  };
}

/** Filters lists, and signs a task's result when it is stored, though its caller may have gone. */
export function guardedStore(inner: TaskStore, server: NativeServer, run: Run, warns: boolean): TaskStore {
  return {
    async load(id, context) {
      const placeholder = callOf(context)?.placeholder;
      if (placeholder?.id === id) return placeholder;
      // A copy, as the SDK adds a message to it before that is taken on.
      const task = await inner.load(id, context);
      return task && { ...task };
    },
    async save(task, context) {
      // The SDK saves a message's task once it has found the message valid, and before it runs.
      await callOf(context)?.start();
      if (isPlaceholder(task)) return;
      const ended = isFinal(task.status) && write("Task", task).json;
      await inner.save(task, context);
      if (ended) await run(() => server.finish(ended));
    },
    async list(request, context) {
      const call = callOf(context);
      if (call && !warns) return call.ownPage(request);
      const page = await inner.list(request, context);
      await call?.visible(page.tasks);
      return page;
    },
  };
}

/** Seals each notification. Given the `configs` that `inner` reads, it seals none that has nowhere to go. */
export function guardedSender(
  inner: PushNotificationSender,
  server: NativeServer,
  run: Run,
  configs?: PushNotificationStore,
): PushNotificationSender {
  // The SDK does not wait for a notification, so a task's must keep their order here.
  const last = new Map<string, Promise<unknown>>();
  return {
    async send(event, context, task) {
      const [id, body] = [taskOf(event), writeEvent(event)];
      const seal = async () => {
        if (configs && !(await configs.load(id, context)).length) return undefined;
        return readEvent(await run(() => server.notification(id, body)));
      };
      const turn = (last.get(id) ?? Promise.resolve()).then(seal, seal);
      last.set(id, turn);
      try {
        const sealed = await turn;
        if (sealed) await inner.send(sealed, context, task);
      } finally {
        if (last.get(id) === turn) last.delete(id);
      }
    },
  };
}

function taskOf({ payload }: StreamResponse): string {
  return (payload?.$case === "task" ? payload.value.id : payload?.value.taskId) ?? "";
}
