// What passes between the SDK and the rules: bodies, as protobuf's JSON.
import * as a2a from "@a2a-js/sdk";
import type { Message, StreamResponse, Task } from "@a2a-js/sdk";

/** The name of a body's type, and its JSON. */
export interface Body {
  kind: string;
  json: string;
}

interface Codec {
  toJSON(value: unknown): unknown;
  fromJSON(json: unknown): unknown;
}

/** The names of the SDK's protobuf types. */
export type Kind = { [Name in keyof typeof a2a]: (typeof a2a)[Name] extends Codec ? Name : never }[keyof typeof a2a];

type Payload = NonNullable<StreamResponse["payload"]>;

const EVENTS = {
  task: "Task",
  message: "Message",
  statusUpdate: "TaskStatusUpdateEvent",
  artifactUpdate: "TaskArtifactUpdateEvent",
} as const satisfies Record<Payload["$case"], Kind>;

export function write(kind: Kind, value: unknown): Body {
  const codec: Codec = a2a[kind];
  // As the SDK will read it, so that a field which is null or of another type is signed as it arrives.
  return { kind, json: JSON.stringify(codec.toJSON(codec.fromJSON(codec.toJSON(value)))) };
}

export function read<T>({ kind, json }: Body): T {
  return a2a[kind as Kind].fromJSON(JSON.parse(json)) as T;
}

/** What a message was answered with. */
export function writeAnswer(answer: Message | Task): Body {
  return write("messageId" in answer ? "Message" : "Task", answer);
}

/** An empty event stands for an empty message, which has no seal. */
export function writeEvent({ payload }: StreamResponse): Body {
  return payload ? write(EVENTS[payload.$case], payload.value) : { kind: "Message", json: "{}" };
}

export function readEvent(body: Body): StreamResponse {
  const [$case] = Object.entries(EVENTS).find(([, kind]) => kind === body.kind) ?? [];
  return { payload: { $case, value: read(body) } as Payload };
}
