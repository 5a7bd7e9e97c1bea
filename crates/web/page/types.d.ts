// What the page and its worker say to each other. The Rust types of the same names have the details.

/** A file that the reader picked. Its path starts at the folder that was picked, if one was. */
interface Picked {
  file: File;
  path: string;
  /** The same for all files that were picked at once. */
  batch: number;
}

/** One folder or file of evidence. */
interface Part {
  name: string;
  is_folder: boolean;
  /** Its files, by their places among those picked. */
  members: number[];
}

/** What was typed into a field of the form, and the files that were dropped on it. */
interface Field {
  text: string;
  files: Picked[];
}

interface Card {
  tone: string;
  title: string;
  badge: string;
  remarks: string[];
  facts: [string, string][];
  line: string | null;
}

/** Why nothing was done, and the id of the field at fault. */
interface Problem {
  field: string;
  message: string;
}

interface Progress {
  records: number;
  fraction: number;
  is_rereading: boolean;
}

interface Calls {
  parts: { given: Picked[]; result: Part[] };
  verify: { given: Record<string, Field>; result: { html: string; saved: string; json: string } };
  look_up: { given: string; result: Card[] };
  who_signed: { given: { content: Picked; context?: Picked }; result: Card[] };
}

type Call = { name: keyof Calls; given: unknown };
type Reply = { result: unknown } | { problem: Problem } | { progress: Progress };

/** Chromium's alone. */
interface DataTransferItem {
  getAsFileSystemHandle?(): Promise<FileSystemHandle>;
}

/** The report's own script, which the build wraps in this function. */
declare function startFilters(): void;

/** What wasm-bindgen makes of `src/exports.rs`. */
declare const wasm_bindgen: {
  initSync(options: { module: BufferSource }): unknown;
  call(json: string): string;
};
