import { Lane } from "./lane.js";
import { type NativeHome, type NativeSigner, settle } from "./native.js";
import { encode } from "./text.js";

/** As many as a signer takes at once. */
const LANE_WIDTH = 16;

/** What goes with a call, beside its JSON. */
export interface Beside {
  bytes?: Uint8Array;
  signer?: NativeSigner;
  /** The agent whose key it uses. */
  agent?: string;
}

/** An open home. Each agent's calls and each kind of other call have a lane, so none starves the rest. */
export class Handle {
  readonly native: NativeHome;
  readonly #lanes = new Map<string, { lane: Lane; calls: number }>();

  constructor(native: NativeHome) {
    this.native = native;
    native.flushAtExit();
  }

  /** Runs a variant of `Call` in `call.rs`. */
  async call<T>(name: string, members: object = {}, beside: Beside = {}): Promise<T> {
    const call = encode({ [name]: members });
    const { bytes, signer, agent } = beside;
    const run = () => this.native.call(call, bytes, signer);
    return JSON.parse(await this.inLane(agent ? `agent ${agent}` : name, run)) as T;
  }

  /** Makes a call of the addon when the lane of this name has room. */
  async inLane<T>(name: string, call: () => Promise<T>): Promise<T> {
    const used = this.#lanes.get(name) ?? { lane: new Lane(LANE_WIDTH), calls: 0 };
    this.#lanes.set(name, used);
    used.calls++;
    try {
      return await used.lane.run(() => settle(call));
    } finally {
      if (--used.calls === 0) this.#lanes.delete(name);
    }
  }
}
