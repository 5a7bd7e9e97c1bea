/**
 * Signed A2A calls and replies, with each task a handoff. It needs `@a2a-js/sdk`.
 *
 * A server uses `SignedRequestHandler` in place of `DefaultRequestHandler`, and a client adds a
 * `Signer` to its interceptors.
 *
 * @module
 */

export { type Caller, caller } from "./call.js";
export { Signer, type SignerOptions } from "./client.js";
export { type AdapterOptions, EXTENSION, type Hashed } from "./rules.js";
export { type HandlerOptions, SignedRequestHandler, declare } from "./server.js";
