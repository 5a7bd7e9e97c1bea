// A call on the server: it brings the rules what they need from the task store.
import { randomUUID } from "node:crypto";

import { ListTasksRequest, type Message, type StreamResponse, Task, TaskState } from "@a2a-js/sdk";
import type { ListTasksResponse, TaskStatus } from "@a2a-js/sdk";
import { A2AError, RequestMalformedError, TaskNotFoundError } from "@a2a-js/sdk/errors";
import type { RequestContext, ServerCallContext, TaskStore } from "@a2a-js/sdk/server";

import { HandsealError, Refused, failureText } from "../errors.js";
import { native, settle } from "../native.js";
import { type Admitted, EXTENSION, type Run, UNVERIFIED_NOTE } from "./rules.js";
import { type Body, read, readEvent, write, writeEvent } from "./wire.js";

const MAX_PAGE_SIZE = 100;
const placeholders = new WeakSet<Task>();

/** The agent that signed a call. */
export interface Caller {
  /** Empty if, in warn mode, the call failed its check. */
  name: string;
  /** The provenance note, for the model's system context. */
  note: string;
}

/** Who signed the call that an executor is handling. */
export function caller({ context }: RequestContext): Caller {
  const { name = "", note = UNVERIFIED_NOTE } = callOf(context)?.admitted ?? {};
  return { name, note };
}

/** A call that warn mode lets through unguarded has none. */
export function callOf(context: ServerCallContext): Call | undefined {
  return context.state.get(EXTENSION) as Call | undefined;
}

/** Whether `task` only ever stood in for a new one. */
export function isPlaceholder(task: Task | undefined): boolean {
  return task !== undefined && placeholders.has(task);
}

export function isFinal(status: TaskStatus | undefined): boolean {
  return native.a2aIsFinal(TaskState[status?.state ?? 0] ?? "");
}

/** `run`, with its errors as A2A's. */
export function serving(run: Run): Run {
  return async (call) => {
    try {
      return await run(call);
    } catch (error) {
      if (!(error instanceof HandsealError)) throw error;
      if (error.code === "no-task") throw new TaskNotFoundError(error.message);
      if (error instanceof Refused) throw new RequestMalformedError(error.message);
      const unavailable = "handseal: unavailable";
      if (error.message !== unavailable) process.emitWarning(error.message, "HandsealWarning");
      throw new A2AError(unavailable);
    }
  };
}

/** For a call of the addon that never waits, and so needs no lane. */
const atOnce = serving(settle);

/** A call that passed its check. */
export class Call {
  readonly admitted: Admitted;
  /** Whether the executor has been given the message. */
  ran = false;
  /** The tasks that its message refers to, and that the executor may be shown. */
  related: string[] = [];
  /**
   * Stands in the store for a new task until the executor runs. The SDK has no other way to give a task
   * the id of its handoff, than to take the message for one that goes on with a task of that id.
   */
  placeholder?: Task;
  /** Its message until that is taken on, and the ids that it came with. */
  #waiting?: [Message, Pick<Message, "taskId" | "contextId">];
  readonly #store: TaskStore;
  readonly #context: ServerCallContext;
  readonly #run: Run;

  constructor(admitted: Admitted, store: TaskStore, context: ServerCallContext, run: Run) {
    this.admitted = admitted;
    this.#store = store;
    this.#context = context;
    this.#run = run;
  }

  /** Gives a new message its ids. It is taken on only once the SDK has found it valid. */
  receive(message: Message): void {
    const { opens, taskId } = this.admitted;
    this.#waiting = [message, { taskId: message.taskId, contextId: message.contextId }];
    if (opens) {
      Object.assign(message, { taskId, contextId: message.contextId || randomUUID() });
      this.placeholder = Task.fromJSON({ id: taskId, contextId: message.contextId });
      placeholders.add(this.placeholder);
    }
  }

  /** Takes on the message, if one is waiting. If it is to run unguarded, the context loses its call. */
  async start(): Promise<void> {
    if (!this.#waiting) return;
    const [message, given] = this.#waiting;
    this.#waiting = undefined;
    const { native: call, opens } = this.admitted;
    const named = given.contextId;
    let neighbour: Task | undefined;
    if (opens && named && !(await this.#run(() => call.ownsContext(named)))) {
      const query = ListTasksRequest.fromJSON({ contextId: named, pageSize: 1 });
      [neighbour] = (await this.#store.list(query, this.#context)).tasks;
    }
    const [stored, contextId] = [await this.#stored(), message.contextId || randomUUID()];
    const start = () => call.start(contextId, !!named, neighbour?.id, stored, message.referenceTaskIds);
    const related = await this.#run(start);
    if (related) {
      this.related = related;
    } else {
      Object.assign(message, given);
      this.#context.state.set(EXTENSION, undefined);
    }
  }

  /** Notes that the executor is given the message. */
  begin(): void {
    if (this.#waiting) throw new Error("handseal: the SDK ran a message before it was taken on");
    this.placeholder = undefined;
    this.ran = true;
  }

  async reply<T>(reply: Body): Promise<T> {
    return read(await this.#run(() => this.admitted.native.reply(reply)));
  }

  /** The sealed events to send now, and whether one is held back. With no event, it is quiet or has `ended`. */
  async stream(event: StreamResponse | undefined, ended: boolean): Promise<[StreamResponse[], boolean]> {
    const [body, payload] = [event && writeEvent(event), event?.payload];
    const { native: call } = this.admitted;
    const sealed = body && (await atOnce(async () => call.streamAtOnce(body)));
    const stored = payload?.$case === "statusUpdate" && isFinal(payload.value.status) ? await this.#stored() : undefined;
    const [ready, holds] = sealed ?? (await this.#run(() => call.stream(body, stored, ended)));
    return [ready.map(readEvent), holds];
  }

  /** Frees the id of a message that never ran, or signs the failure of one that left no task. */
  async fail(error: unknown): Promise<void> {
    const { native: call, opens } = this.admitted;
    if (!this.ran) await this.#run(() => call.release());
    else if (opens && !(await this.#stored())) await this.#run(() => call.fail(failureText(error)));
  }

  async visible(tasks: Task[]): Promise<Task[]> {
    const shown = await this.#run(() => this.admitted.native.visible(tasks.map(({ id }) => id)));
    return tasks.filter(({ id }) => shown.includes(id));
  }

  /** A page of the caller's tasks. A store cannot filter by sender, so all that match are read. */
  async ownPage(request: ListTasksRequest): Promise<ListTasksResponse> {
    const { pageSize = MAX_PAGE_SIZE, pageToken: after } = request;
    const page: ListTasksResponse = { tasks: [], nextPageToken: "", pageSize, totalSize: 0 };
    let pageToken = "";
    do {
      const found = await this.#store.list({ ...request, pageSize: MAX_PAGE_SIZE, pageToken }, this.#context);
      const own = await this.visible(found.tasks);
      const tasks = [...page.tasks, ...own];
      const times = tasks.map(({ id, status }): [string, string] => [id, status?.timestamp ?? ""]);
      const [chosen, token] = await this.#run(() => native.a2aPaginate(times, after, pageSize));
      page.tasks = chosen.map((at) => tasks[at]);
      page.nextPageToken = token;
      page.totalSize += own.length;
      pageToken = found.nextPageToken;
    } while (pageToken);
    return { ...page, tasks: page.tasks.slice(0, pageSize) };
  }

  async #stored(): Promise<string | undefined> {
    const task = await this.#store.load(this.admitted.taskId, this.#context);
    return task && write("Task", task).json;
  }
}
