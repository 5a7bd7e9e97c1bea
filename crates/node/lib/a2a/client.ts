import { A2A_VERSION_HEADER, Extensions, HTTP_EXTENSION_HEADER, StreamResponse } from "@a2a-js/sdk";
import type { Message, Task } from "@a2a-js/sdk";
import type { AfterArgs, BeforeArgs, CallInterceptor } from "@a2a-js/sdk/client";
import { ServiceParameters, withA2AExtensions } from "@a2a-js/sdk/client";

import type { Agent } from "../agent.js";
import { Refused } from "../errors.js";
import { settle } from "../native.js";
import { type When, exact, noOthers } from "../text.js";
import { type AdapterOptions, EXTENSION, HEADER, type Run, setUp } from "./rules.js";
import type { NativeClient, NativeClientCall } from "./rules.js";
import { type Kind, read, readEvent, write, writeAnswer, writeEvent } from "./wire.js";

export interface SignerOptions extends AdapterOptions {
  /** The server's agent: its id, its display name, or a partner's `NAME@ORG`. */
  to: string;
  /** If false, replies' text is not put inside the boundary. That is for text that no model will read. */
  boundary?: boolean;
  /** Each handoff's. */
  deadline?: When;
}

/** Each method's request, and its reply: a type, `answer` for a message or a task, or a stream's `event`. */
const METHODS: Record<string, [Kind, (Kind | "answer" | "event")?]> = {
  sendMessage: ["SendMessageRequest", "answer"],
  sendMessageStream: ["SendMessageRequest", "event"],
  resubscribeTask: ["SubscribeToTaskRequest", "event"],
  getTask: ["GetTaskRequest", "Task"],
  cancelTask: ["CancelTaskRequest", "Task"],
  listTasks: ["ListTasksRequest", "ListTasksResponse"],
  getAgentCard: ["GetExtendedAgentCardRequest", "AgentCard"],
  createTaskPushNotificationConfig: ["TaskPushNotificationConfig", "TaskPushNotificationConfig"],
  getTaskPushNotificationConfig: ["GetTaskPushNotificationConfigRequest", "TaskPushNotificationConfig"],
  listTaskPushNotificationConfig: ["ListTaskPushNotificationConfigsRequest", "ListTaskPushNotificationConfigsResponse"],
  deleteTaskPushNotificationConfig: ["DeleteTaskPushNotificationConfigRequest"],
};

const CALL = Symbol(EXTENSION);

interface Intercepted {
  method: string;
  value?: unknown;
}

/** Signs each call, and rejects with `Refused` for a reply that its server did not sign. Make it the last interceptor. */
export class Signer implements CallInterceptor {
  readonly #client: NativeClient;
  readonly #run: Run;

  private constructor(client: NativeClient, run: Run) {
    this.#client = client;
    this.#run = run;
  }

  /** Rejects if `agent` cannot sign, or the access rules forbid the pair. */
  static async create(agent: Agent, options: SignerOptions): Promise<Signer> {
    const { to, boundary = true, deadline, keep, mode, ...others } = options;
    noOthers(others);
    const due = deadline instanceof Date ? deadline.toISOString() : deadline && exact(deadline);
    const [setup, run] = setUp(agent.home, agent.name, { keep, mode });
    return new Signer(await run(() => setup.client(agent.given, exact(to), boundary, due)), run);
  }

  async before(args: BeforeArgs): Promise<void> {
    const input = args.input as Intercepted;
    const request = write(kindsOf(input)[0], input.value ?? {});
    // The SDK's gRPC reads a time into a `Date`, and does not tell an interceptor that it is in use.
    const call = this.#client.call(args.agentCard.supportedInterfaces.some((it) => /grpc/i.test(it.protocolBinding)));
    // Copies, as the caller may use one object for many calls at once.
    const serviceParameters = ServiceParameters.createFrom(args.options?.serviceParameters);
    args.options = { ...args.options, serviceParameters, context: { ...args.options?.context, [CALL]: call } };
    const version = serviceParameters[A2A_VERSION_HEADER];
    const sent = await this.#run(() => call.sign(request, version ? [version] : []));
    if (!sent) return;
    const [body, header] = sent;
    input.value = read(body);
    if (header) serviceParameters[HEADER] = header;
    const asked = Extensions.parseServiceParameter(serviceParameters[HTTP_EXTENSION_HEADER]);
    withA2AExtensions(...Extensions.createFrom(asked, EXTENSION))(serviceParameters);
  }

  async after(args: AfterArgs): Promise<void> {
    const result = args.result as Intercepted;
    const [, kind] = kindsOf(result);
    if (!kind) return;
    const call = (args.options?.context?.[CALL] as NativeClientCall | undefined) ?? this.#client.call(false);
    if (kind === "event") {
      const event = writeEvent(result.value as StreamResponse);
      const checked = await settle(async () => call.receiveAtOnce(event));
      result.value = readEvent(checked ?? (await this.#run(() => call.receive(event, true))));
    } else {
      const reply = kind === "answer" ? writeAnswer(result.value as Message | Task) : write(kind, result.value);
      result.value = read(await this.#run(() => call.receive(reply, false)));
    }
  }

  /**
   * The event that a webhook got, as JSON or parsed, checked and enclosed as a reply is.
   *
   * Each notification stands alone, so each chunk has a boundary of its own.
   */
  async checkNotification(body: string | Uint8Array | object): Promise<StreamResponse> {
    const event = writeEvent(parse(body));
    return readEvent(await this.#run(() => this.#client.notification(event)));
  }
}

function kindsOf({ method }: Intercepted): (typeof METHODS)[string] {
  if (Object.hasOwn(METHODS, method)) return METHODS[method];
  throw new Refused(`handseal cannot sign the SDK's method ${method}`, "unsigned");
}

function parse(body: string | Uint8Array | object): StreamResponse {
  try {
    const text = body instanceof Uint8Array ? new TextDecoder("utf-8", { fatal: true }).decode(body) : body;
    return StreamResponse.fromJSON(typeof text === "string" ? JSON.parse(text) : text);
  } catch (cause) {
    throw new Refused("the notification is not an A2A event", "malformed", { cause });
  }
}
