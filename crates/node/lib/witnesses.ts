import { Partners } from "./partners.js";

/** An entry of `handseal witnesses list --json`. */
export interface Witness {
  name: string;
  vkey: string;
  url: string;
  added_at: string;
  /** The number of records that it last cosigned. */
  size: number | null;
  cosigned_at: string | null;
  behind: boolean;
  problem: { code: string; detail: string } | null;
}

/** The part of `Home` that deals with witnesses. Each call does what its command does. */
export class Witnesses extends Partners {
  /** What a witness's operator needs. Its name is the log's origin. */
  async vkey(): Promise<string> {
    return this.handle.call("vkey");
  }

  /** Adds a witness, and asks it to cosign. Gives false if the log had it already. */
  async witnessesAdd(vkey: string, url: string): Promise<boolean> {
    return this.handle.call("witnessesAdd", { vkey, url });
  }

  /** Each witness, and where it stands. Asks none of them. */
  async witnessesList(): Promise<Witness[]> {
    return this.handle.call("witnessesList");
  }

  /** Stops asking the witness with this vkey or name. */
  async witnessesRemove(witness: string): Promise<void> {
    await this.handle.call("witnessesRemove", { witness });
  }

  /** `proof`, with what shows that the log extends the checkpoint that an auditor kept. */
  async linkProof(proof: string, since: string): Promise<string> {
    return this.handle.call("linkProof", { proof, since });
  }
}
