import type * as a2a from "@a2a-js/sdk";
import { A2A_VERSION_HEADER } from "@a2a-js/sdk";
import type * as sdk from "@a2a-js/sdk/server";
import { DefaultPushNotificationSender, DefaultRequestHandler } from "@a2a-js/sdk/server";
import { InMemoryPushNotificationStore, STATE_HEADERS_KEY } from "@a2a-js/sdk/server";

import { Agent } from "../agent.js";
import type { Home } from "../home.js";
import { exact, noOthers } from "../text.js";
import { Call, callOf, serving } from "./call.js";
import { guardedExecutor, guardedSender, guardedStore } from "./guarded.js";
import { type AdapterOptions, EXTENSION, HEADER, type NativeServer, type Run, setUp } from "./rules.js";
import { type Events, type Leave, drain, sealed } from "./stream.js";
import { type Body, type Kind, read, write, writeAnswer } from "./wire.js";

type Context = sdk.ServerCallContext;
type Given = ConstructorParameters<typeof DefaultRequestHandler>;

/** Besides the adapter's own, the further arguments of `DefaultRequestHandler`. */
export interface HandlerOptions extends AdapterOptions {
  eventBusManager?: Given[3];
  pushNotificationStore?: Given[4];
  pushNotificationSender?: Given[5];
  extendedAgentCardProvider?: Given[6];
  agentCardSignatureGenerator?: Given[7];
  options?: Given[8];
}

/** Adds the extension to a card. The handler does so too, but a card that you sign needs it first. */
export function declare(card: a2a.AgentCard, { required = true } = {}): void {
  const extensions = ((card.capabilities ??= { extensions: [] }).extensions ??= []);
  if (extensions.every(({ uri }) => uri !== EXTENSION)) {
    extensions.push({ uri: EXTENSION, required, description: "Signed with handseal", params: undefined });
  }
}

/**
 * A `DefaultRequestHandler` that serves only calls signed for its agent, and signs its replies.
 *
 * A task's id is that of its handoff, and a task or a context is its first caller's alone.
 */
export class SignedRequestHandler implements sdk.A2ARequestHandler {
  readonly #plain: DefaultRequestHandler;
  readonly #server: NativeServer;
  readonly #store: sdk.TaskStore;
  readonly #run: Run;

  private constructor(plain: DefaultRequestHandler, server: NativeServer, store: sdk.TaskStore, run: Run) {
    this.#plain = plain;
    this.#server = server;
    this.#store = store;
    this.#run = run;
  }

  /** Given a home, it serves as the agent that the card names. Rejects if that cannot sign. */
  static async create(
    agent: Agent | Home,
    card: a2a.AgentCard,
    store: sdk.TaskStore,
    executor: sdk.AgentExecutor,
    given: HandlerOptions = {},
  ): Promise<SignedRequestHandler> {
    const { keep, mode, eventBusManager, pushNotificationSender: sender, options, ...more } = given;
    const { pushNotificationStore: configs = new InMemoryPushNotificationStore(), ...rest } = more;
    const { extendedAgentCardProvider: extended, agentCardSignatureGenerator: signCard, ...others } = rest;
    noOthers(others);
    const [home, name] = agent instanceof Agent ? [agent.home, agent.given] : [agent];
    const [setup, run] = setUp(home, name ?? card.name, { keep, mode });
    const server = await run(() => setup.server(name, exact(card.name)));
    for (const each of typeof extended === "object" ? [card, extended] : [card]) {
      declare(each, { required: mode !== "warn" });
    }
    const plain = new DefaultRequestHandler(
      card,
      guardedStore(store, server, run, mode === "warn"),
      guardedExecutor(executor),
      eventBusManager,
      configs,
      guardedSender(sender ?? new DefaultPushNotificationSender(configs), server, run, sender ? undefined : configs),
      extended,
      signCard,
      options,
    );
    return new SignedRequestHandler(plain, server, store, serving(run));
  }

  /** The public card, which is not sealed. */
  getAgentCard(): Promise<a2a.AgentCard> {
    return this.#plain.getAgentCard();
  }

  sendMessage(params: a2a.SendMessageRequest, context: Context): Promise<a2a.Message | a2a.Task> {
    return this.#unary("SendMessageRequest", params, context, this.#plain.sendMessage, writeAnswer);
  }

  sendMessageStream(params: a2a.SendMessageRequest, context: Context): Events {
    return this.#streaming("SendMessageRequest", params, context, this.#plain.sendMessageStream, drain);
  }

  resubscribe(params: a2a.SubscribeToTaskRequest, context: Context): Events {
    return this.#streaming("SubscribeToTaskRequest", params, context, this.#plain.resubscribe, (events) => events.return());
  }

  getTask(params: a2a.GetTaskRequest, context: Context): Promise<a2a.Task> {
    return this.#unary("GetTaskRequest", params, context, this.#plain.getTask, as("Task"));
  }

  cancelTask(params: a2a.CancelTaskRequest, context: Context): Promise<a2a.Task> {
    return this.#unary("CancelTaskRequest", params, context, this.#plain.cancelTask, as("Task"));
  }

  listTasks(params: a2a.ListTasksRequest, context: Context): Promise<a2a.ListTasksResponse> {
    // The SDK's HTTP+JSON makes a missing one false, so clients leave out a false one.
    const asSent = { ...params, includeArtifacts: params.includeArtifacts || undefined };
    return this.#unary<a2a.ListTasksRequest, a2a.ListTasksResponse>(
      "ListTasksRequest",
      asSent,
      context,
      this.#plain.listTasks,
      as("ListTasksResponse"),
    );
  }

  getAuthenticatedExtendedAgentCard(params: a2a.GetExtendedAgentCardRequest, context: Context): Promise<a2a.AgentCard> {
    const handle = this.#plain.getAuthenticatedExtendedAgentCard;
    return this.#unary("GetExtendedAgentCardRequest", params, context, handle, as("AgentCard"));
  }

  createTaskPushNotificationConfig(
    params: a2a.TaskPushNotificationConfig,
    context: Context,
  ): Promise<a2a.TaskPushNotificationConfig> {
    const handle = this.#plain.createTaskPushNotificationConfig;
    return this.#unary("TaskPushNotificationConfig", params, context, handle, as("TaskPushNotificationConfig"));
  }

  getTaskPushNotificationConfig(
    params: a2a.GetTaskPushNotificationConfigRequest,
    context: Context,
  ): Promise<a2a.TaskPushNotificationConfig> {
    const [handle, reply] = [this.#plain.getTaskPushNotificationConfig, as("TaskPushNotificationConfig")];
    return this.#unary("GetTaskPushNotificationConfigRequest", params, context, handle, reply);
  }

  listTaskPushNotificationConfigs(
    params: a2a.ListTaskPushNotificationConfigsRequest,
    context: Context,
  ): Promise<a2a.ListTaskPushNotificationConfigsResponse> {
    const [handle, reply] = [this.#plain.listTaskPushNotificationConfigs, as("ListTaskPushNotificationConfigsResponse")];
    return this.#unary("ListTaskPushNotificationConfigsRequest", params, context, handle, reply);
  }

  deleteTaskPushNotificationConfig(params: a2a.DeleteTaskPushNotificationConfigRequest, context: Context): Promise<void> {
    const handle = this.#plain.deleteTaskPushNotificationConfig;
    return this.#unary("DeleteTaskPushNotificationConfigRequest", params, context, handle);
  }

  async #unary<Params, Reply>(
    kind: Kind,
    params: Params,
    context: Context,
    handle: (params: Params, context: Context) => Promise<Reply>,
    writeReply?: (reply: Reply) => Body,
  ): Promise<Reply> {
    const handled = await this.#admit(kind, params, context);
    let reply: Reply;
    try {
      reply = await handle.call(this.#plain, handled, context);
    } catch (error) {
      await callOf(context)?.fail(error);
      throw error;
    }
    const call = callOf(context);
    return call && writeReply ? call.reply<Reply>(writeReply(reply)) : reply;
  }

  async *#streaming<Params>(
    kind: Kind,
    params: Params,
    context: Context,
    handle: (params: Params, context: Context) => Events,
    leave: Leave,
  ): Events {
    const events = handle.call(this.#plain, await this.#admit(kind, params, context), context);
    try {
      yield* callOf(context) ? sealed(events, context, leave) : events;
    } catch (error) {
      await callOf(context)?.fail(error);
      throw error;
    }
  }

  /** Checks a call. Returns what to handle: that which was checked, with its text enclosed. */
  async #admit<Params>(kind: Kind, params: Params, context: Context): Promise<Params> {
    const [request, [seal]] = [write(kind, params), header(context, HEADER)];
    const versions = header(context, A2A_VERSION_HEADER.toLowerCase());
    const [admitted, body] = await this.#run(() => this.#server.admit(request, seal, versions));
    const handled = read<Params & { message?: a2a.Message }>(body);
    const call = admitted && new Call(admitted, this.#store, context, this.#run);
    if (handled.message) call?.receive(handled.message);
    context.state.set(EXTENSION, call ?? undefined);
    return handled;
  }
}

function as(kind: Kind): (reply: unknown) => Body {
  return (reply) => write(kind, reply);
}

function header(context: Context, name: string): string[] {
  const headers = context.state.get(STATE_HEADERS_KEY) as sdk.RequestHeaders | undefined;
  return [headers?.[name] ?? []].flat();
}
